"""A calibration, its file, and what it makes of a forecast."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveFloat

from swm_jax.calibration.band import Band
from swm_jax.calibration.layer import Layer
from swm_jax.calibration.signals import Signals
from swm_jax.errors import Location, SwmError, located
from swm_jax.files import check_output, check_version, json_kind, read_json, write_json
from swm_jax.hub import local_file
from swm_jax.records.candidates import Cutoff
from swm_jax.records.forecast import Forecast, Outlook, Point, clip_price
from swm_jax.records.sampling import Sampling
from swm_jax.records.types import Price

FORMAT_VERSION = 1
KIND = "calibration"
DEFAULT_LEVEL = 0.9
CALIBRATION = json_kind("a calibration", "kind", "band")


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class Gain(Part):
    """Shares of persistence's error that were removed, out of fold. Below 0 is a loss."""

    prices: float
    news: float  # On top of the prices.
    uncalibrated: float  # By the models alone.


class Source(Part):
    """What a calibration was fitted on, and so what it suits."""

    models: dict[str, str]  # The identity of each kind.
    news_cutoff: Cutoff
    held_out: int
    prices_only: int
    last_target: date
    sampling: Sampling
    step: PositiveFloat | None = None  # In days, from a last price to its target, if it is known.


class Calibration(Part):
    format_version: int = FORMAT_VERSION
    kind: str = KIND
    source: Source | None = None
    gains: dict[Point, Gain] = {}
    mean: Layer
    median: Layer
    band: Band

    @classmethod
    def load(cls, file: Location) -> Self:
        content = read_json(path := local_file(file))
        if content.get("kind") != KIND:
            raise SwmError("This is no calibration. Name a file from `swm calibrate`.", file=file)
        check_version(content.get("format_version"), FORMAT_VERSION, path)
        with located(file):
            return cls.model_validate(content)

    def save(self, file: Location) -> None:
        check_output(Path(file), CALIBRATION)
        write_json(Path(file), self.model_dump(mode="json"))

    def apply(
        self,
        history: Sequence[Price],
        forecast: Forecast,
        point: Point = "mean",
        level: float = DEFAULT_LEVEL,
    ) -> Forecast:
        """The items keep the models' own weights and effects."""
        change, outlook = self.outlook(Signals.of(history, forecast), point, level)
        return replace(forecast, raw_delta=change, outlook=outlook)

    def outlook(self, signals: Signals, point: Point, level: float) -> tuple[float, Outlook]:
        """The change at `point`, before the price is kept within 0 to 1, and all else."""
        layers: dict[Point, Layer] = {"mean": self.mean, "median": self.median}
        drift = {name: float(layer.from_prices(signals)) for name, layer in layers.items()}
        change = {n: drift[n] + float(layer.from_news(signals, n)) for n, layer in layers.items()}
        lower, upper = self.band.interval(signals, change["median"], level)
        return change[point], Outlook(
            point=point,
            drift=drift[point],
            mean_price=clip_price(signals.price + change["mean"]),
            median_price=clip_price(signals.price + change["median"]),
            level=level,
            lower=float(lower),
            upper=float(upper),
            rise_probability=self.band.rise_probability(signals, change["median"]),
        )

    def news_alone(self, history: Sequence[Price], forecast: Forecast, point: Point) -> Forecast:
        """Only shrinks the news, for days that the drift and the intervals do not suit."""
        change = getattr(self, point).from_news(Signals.of(history, forecast), point)
        return replace(forecast, raw_delta=float(change))

    @property
    def favours_jumps(self) -> bool:
        return self.source is not None and self.source.sampling.favours_jumps

    def check_models(self, identities: Mapping[str, str]) -> None:
        fitted = self.source.models if self.source else {}
        for kind, identity in identities.items():
            if fitted and fitted.get(kind) != identity:
                raise SwmError(
                    f"It was fitted for another {kind.replace('_', ' ')}. Run `swm calibrate` with "
                    "these models.",
                    field="calibration",
                )

    def other_cutoff(self, cutoff: Cutoff) -> str | None:
        """Why it does not suit this cutoff, if it does not."""
        if self.source is None or self.source.news_cutoff == cutoff:
            return None
        return (
            f"The calibration was fitted with --news-cutoff {self.source.news_cutoff}, and this "
            f"uses {cutoff}. Calibrate with the same."
        )

    def misfits(self, level: float, sampling: Sampling | None = None) -> Iterator[str]:
        """What to know of a use that it allows."""
        if level > self.band.highest_level + 1e-9:
            yield (
                "The calibration has too few transitions for this level, so each "
                f"interval is all of 0 to 1. Use {int(100 * self.band.highest_level) / 100} or "
                "less, or calibrate on more."
            )
        if self.source and sampling and sampling.favours_jumps and not self.favours_jumps:
            yield (
                "These transitions favour jumps, which nobody can pick in advance. The intervals "
                "are for ordinary days, so they will be too narrow for these."
            )
