"""Fits a calibration, stores it in a file, and applies it to forecasts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from swm_jax.method.candidates import Cutoff
from swm_jax.method.mixture import Mixture, Point
from swm_jax.method.sampling import Sampling
from swm_jax.models.calibration.band import Band, fit_band
from swm_jax.models.calibration.cases import Case, Cases, Signals
from swm_jax.models.calibration.correction import Correction, fit_correction, loss, out_of_fold
from swm_jax.models.dynamics import fitted
from swm_jax.models.dynamics.fitted import FittedDynamics
from swm_jax.support.errors import Location, SwmError, located
from swm_jax.support.files import check_output, check_version, json_kind, read_json, write_json
from swm_jax.support.hub import local_file

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
KIND = "calibration"
MIN_CASES = 10
CALIBRATION = json_kind("a calibration", "kind", "band")
DRIFT_COLUMNS = ("drift_last_change", "drift_price", "drift_volatility")


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class Gain(_Stored):
    """The shares of persistence's error that were removed, measured out of fold.

    Persistence forecasts no change. A negative share means that the error grew.
    """

    prices: float  # The share that the drift removed.
    news: float  # The further share that the news removed.
    uncalibrated: float  # The share that the models removed with no calibration.


class Source(_Stored):
    """Describes the models and the records that a calibration was fitted on, and so suits."""

    models: dict[str, str]  # The identities of the world model and the attributor.
    news_cutoff: Cutoff
    held_out: int  # The number of transitions that the models forecast.
    prices_only: int  # The number of further transitions, of which only the prices were used.
    last_target: date
    sampling: Sampling
    # The usual number of days from a last price to its target, if it is known.
    step: PositiveFloat | None = None


class Calibration(_Stored):
    """Holds a correction for the mean, another for the median, and a band for intervals."""

    format_version: int = FORMAT_VERSION
    kind: str = KIND
    source: Source | None = None
    gains: dict[Point, Gain] = {}
    mean: Correction
    median: Correction
    band: Band
    # These serve the horizons beyond the calibration's own.
    dynamics: FittedDynamics | None = Field(None, exclude_if=lambda dynamics: dynamics is None)

    @classmethod
    def load(cls, file: Location) -> Self:
        if not isinstance(found := read_calibration(file), cls):
            raise SwmError("This holds only dynamics. Give it as `calibration=`.", file=file)
        return found

    def save(self, file: Location) -> None:
        check_output(Path(file), CALIBRATION)
        write_json(Path(file), self.model_dump(mode="json"))

    def to_frame(self) -> "pd.DataFrame":
        """Returns the fitted numbers and the gains, in one row for the mean and one for the median.

        The three `drift_` columns are the coefficients of the last change, of price − ½, and of
        volatility × (price − ½). The gains are NaN in a calibration that was not fitted.
        """
        import pandas as pd

        rows = [
            {"point": point, "shrink": correction.shrink, "gate": correction.gate}
            | dict(zip(DRIFT_COLUMNS, correction.drift, strict=True))
            | {f"gain_{name}": share for name, share in self.gains.get(point, ())}
            for point, correction in self.corrections.items()
        ]
        gains = [f"gain_{name}" for name in Gain.model_fields]
        return pd.DataFrame(rows, columns=["point", *DRIFT_COLUMNS, "shrink", "gate", *gains])

    @property
    def corrections(self) -> dict[Point, Correction]:
        return {"mean": self.mean, "median": self.median}

    def apply(self, signals: Signals, mixture: Mixture) -> Mixture:
        """Shrinks the effects, and gives no news the drift and the band."""
        mean, median = (float(x.from_prices(signals)) for x in self.corrections.values())
        return _banded(self.mean.shrunk(mixture), self.band.row(signals, median), mean)

    @property
    def step(self) -> float | None:
        return self.source.step if self.source else None

    @property
    def favours_jumps(self) -> bool:
        return self.source is not None and self.source.sampling.favours_jumps

    def other_models(self, identities: Mapping[str, str]) -> list[str]:
        """Returns the kinds of model that are not the ones that it was fitted for."""
        own = self.source.models if self.source else {}
        return [kind for kind, identity in identities.items() if own and own.get(kind) != identity]

    def check_models(self, identities: Mapping[str, str]) -> None:
        for kind in self.other_models(identities):
            raise SwmError(
                f"This calibration was fitted for another {kind.replace('_', ' ')}. Run "
                "`swm calibrate` with these models.",
                field="calibration",
            )

    def other_cutoff(self, cutoff: Cutoff) -> str | None:
        """Returns why the calibration does not suit this news cutoff, or None if it does."""
        if self.source is None or self.source.news_cutoff == cutoff:
            return None
        return (
            f"The calibration was fitted with --news-cutoff {self.source.news_cutoff}, and this "
            f"uses {cutoff}. Use the same cutoff for both."
        )

    def misfits(self, level: float, on_jumps: bool = False) -> Iterator[str]:
        """Yields warnings about a use of the calibration that is allowed, but suits it poorly."""
        if level > self.band.highest_level + 1e-9:
            yield (
                "The calibration has too few transitions for this level, so each "
                f"interval is all of 0 to 1. Use {int(100 * self.band.highest_level) / 100} or "
                "less, or calibrate on more transitions."
            )
        if self.source and on_jumps and not self.favours_jumps:
            yield (
                "These transitions favour jumps, which nobody can pick in advance. The intervals "
                "are for ordinary days, so they will be too narrow for these."
            )


def read_calibration(file: Location) -> Calibration | FittedDynamics:
    """Reads whichever of the two `swm calibrate` wrote."""
    content = read_json(path := local_file(file))
    if content.get("kind") not in (KIND, "dynamics"):
        raise SwmError(
            "This is not a calibration. Name a file that `swm calibrate` wrote.", file=file
        )
    is_whole = content["kind"] == KIND
    known = FORMAT_VERSION if is_whole else fitted.FORMAT_VERSION
    if content.get("format_version") != 1:  # Dynamics of the first version still open.
        check_version(content.get("format_version"), known, path)
    with located(file):
        return (Calibration if is_whole else FittedDynamics).model_validate(content)


def fit_calibration(
    past: Sequence[Case], source: Source | None = None, with_gains: bool = True
) -> Calibration:
    """Fits the two corrections and the band.

    The gains and the band's errors must come from cases that the fit did not see. So the whole fit,
    which has a cross-validation of its own, is repeated inside an outer set of folds.
    """
    cases, gains = Cases.of(past), dict[Point, Gain]()
    mean, median = fit_correction(cases, "mean"), fit_correction(cases, "median")
    (drift, kept), (centre, _) = out_of_fold(cases, "mean"), out_of_fold(cases, "median")
    if mean.shrink:
        forecast = centre + kept * cases.signals.median
        band = fit_band(cases.where(cases.held_out), forecast[cases.held_out])
    else:  # The news is not used, so the cases with only prices give errors too.
        band = fit_band(cases, centre)
    if with_gains:
        own = cases.signals.mean
        medians = np.transpose([_medians(*x, band) for x in zip(past, centre, kept, strict=True)])
        gains["mean"] = _gain(cases, "mean", drift, drift + kept * own, own)
        gains["median"] = _gain(cases, "median", centre, *medians)
    median = median.model_copy(update={"shrink": mean.shrink, "gate": mean.gate})
    return Calibration(source=source, gains=gains, mean=mean, median=median, band=band)


def _medians(case: Case, centre: float, kept: float, band: Band) -> tuple[float, float]:
    """Returns the median's change with the calibration, and without."""
    if not (own := case.mixture):
        return centre, 0.0
    banded = _banded(Correction(shrink=kept).shrunk(own), band.row(case.signals, centre), 0)
    return banded.at("median") - own.price, own.at("median") - own.price


def _banded(mixture: Mixture, row: np.ndarray, drift: float) -> Mixture:
    """The band's errors already hold all doubt about the effects, a model's own included."""
    parts = tuple(part._replace(row=None) for part in mixture.parts)
    return replace(mixture, parts=parts, usual=row, drift=drift, doubt=0)


def _gain(cases: Cases, point: Point, *changes: np.ndarray) -> Gain:
    """The changes are those forecast from prices, with the news too, and with no calibration."""
    before, *after = (loss(cases.delta - x, point)[cases.held_out].sum() for x in (0, *changes))
    prices, both, own = (float(1 - each / before) if before else 0.0 for each in after)
    return Gain(prices=prices, news=both - prices, uncalibrated=own)
