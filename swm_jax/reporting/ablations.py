"""The file that `swm ablate` writes, as the report reads it."""

from pydantic import BaseModel

from swm_jax.inference.predictions import TASKS
from swm_jax.method.candidates import NewsPolicy
from swm_jax.method.intervals import Estimate
from swm_jax.support.errors import Location, located
from swm_jax.support.files import read_versioned
from swm_jax.support.hub import local_file

FORMAT_VERSION = 1


class _Scores(BaseModel):
    mase: float | None
    corr: float | None
    intervals: dict[str, tuple[float, float] | None]

    def estimate(self, metric: str) -> Estimate:
        return Estimate(getattr(self, metric), *self.intervals.get(metric) or ())


class _SubsetScores(_Scores):
    n: int
    text_blind: _Scores | None = None


class _AttributionScores(BaseModel):
    mean_kl: float
    median_kl: float
    recall_at_3: float | None


class AblationResult(BaseModel):
    ablation: str
    series: str
    setting: str
    all: _SubsetScores
    attributed: _SubsetScores
    attribution: _AttributionScores | None
    task: str | None = None
    coverage: float | None = None
    top_1_mass: float | None = None

    @property
    def remark(self) -> str | None:
        """Returns the figures that the paper gives for this ablation, besides MASE and Corr."""
        figures = {"coverage": self.coverage, "top-1 mass": self.top_1_mass}
        if self.ablation == "Attributor" and (a := self.attribution):
            figures = {"mean KL": a.mean_kl, "median KL": a.median_kl, "Recall@3": a.recall_at_3}
        text = ", ".join(f"{name} {x:.3f}" for name, x in figures.items() if x is not None)
        return text and f"{self.setting}: {text}."


class Ablations(BaseModel):
    records: str
    results: list[AblationResult]
    policy: NewsPolicy = NewsPolicy()

    @property
    def task(self) -> str:
        first = self.results[0].task if self.results else None
        return first or TASKS[self.policy.news_cutoff]

    def grouped(self) -> dict[str, list[AblationResult]]:
        names = dict.fromkeys(result.ablation for result in self.results)
        return {name: [r for r in self.results if r.ablation == name] for name in names}


def read_ablations(file: Location) -> Ablations:
    with located(file):
        return Ablations.model_validate(read_versioned(local_file(file), FORMAT_VERSION))
