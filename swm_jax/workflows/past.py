"""Past transitions, as cases for a calibration. A stopped job computes no prompt again."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from swm_jax.corpus.horizons import first_step, horizon_of
from swm_jax.corpus.records import numbered_transitions
from swm_jax.inference.forecast_file import Predicted, predict
from swm_jax.inference.predictions import PRIOR_METHOD
from swm_jax.inference.predictor import Predictor
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.sampling import SamplingTally
from swm_jax.method.types import Transition
from swm_jax.models.calibration.cases import Case
from swm_jax.models.loading import Named, check_named, resolve
from swm_jax.models.settings import ModelSettings
from swm_jax.support.cache import OUTPUTS_NAME, AnswerCache
from swm_jax.support.errors import Location, located
from swm_jax.support.progress import progress

log = logging.getLogger(__name__)


@contextmanager
def cached_models(
    world_model: Named,
    attributor: Named,
    folder: Path,
    template: Location | None,
    settings: ModelSettings,
) -> Iterator[Predictor]:
    """Loads both models without any calibration, and caches their outputs in `folder`."""
    sources = resolve(world_model, attributor)
    sources.check_attributor()
    check_named(world_model, attributor)
    folder.mkdir(parents=True, exist_ok=True)
    with closing(AnswerCache(folder / OUTPUTS_NAME)) as cache:
        yield Predictor.load(*sources[:2], template, cache, settings=settings)


class Past:
    """Reads every file once before any slow work, and keeps only a few numbers of each record."""

    def __init__(self, swm: Predictor) -> None:
        self._swm = swm
        self.sampling = SamplingTally()
        self.prices_only: list[Case] = []
        self.held_out: list[float] = []  # The time at which each move's first day ends.
        self.missing = 0
        self._keys: set[tuple[str, float, int]] = set()
        self._lines: list[tuple[Location, set[int]]] = []

    def read(self, files: Sequence[Location], is_held_out: Callable[[Transition], bool]) -> None:
        """The models will forecast the held-out transitions. The rest give only their prices."""
        for file in files:
            self._lines.append((file, lines := set()))
            unusable = 0
            with progress(f"Reading {Path(file).name}", None) as advance:
                for line, transition in numbered_transitions(file):
                    advance()
                    key = *transition.key, horizon_of(transition.step)
                    if transition.delta is None or key in self._keys:
                        unusable += 1
                        continue
                    self._keys.add(key)
                    self.sampling.add(transition)
                    if is_held_out(transition):
                        with located(file, line):
                            self._swm.check(transition.query)
                        lines.add(line)
                        self.held_out.append(first_step(transition.t, key[2]))
                    else:
                        self.prices_only.append(Case.of(transition))
            if unusable:
                log.warning(
                    "%s: left out %d transitions that repeat or have no target price.",
                    file,
                    unusable,
                )

    def forecasts(self, policy: NewsPolicy) -> Iterator[Predicted]:
        """Forecasts the held-out transitions. Those with no readable answer are only counted."""
        with progress("Forecasting", len(self.held_out)) as advance:
            for file, lines in self._lines:
                if not lines:
                    continue
                origin = self._swm.origin(PRIOR_METHOD, policy.news_cutoff, file)
                held_out = (t for line, t in numbered_transitions(file) if line in lines)
                for predicted in predict(self._swm, held_out, origin, policy, advance):
                    if predicted.forecast.unreadable:
                        self.missing += 1
                    else:
                        yield predicted
        if self.missing:
            log.warning("Transitions left out: %d with no readable answer.", self.missing)
