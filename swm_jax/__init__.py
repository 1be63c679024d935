"""Social World Models: how news moves a prediction market's price.

`SocialWorldModel` answers questions about a market. The functions that are named after commands,
such as `build`, `train` and `evaluate`, each do a whole step.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swm_jax.analyst.brief.morning import brief
    from swm_jax.analyst.social_world_model import SocialWorldModel
    from swm_jax.baselines.baseline import Baseline
    from swm_jax.baselines.run import run_baseline as baseline
    from swm_jax.corpus.build import build
    from swm_jax.corpus.import_files import import_files
    from swm_jax.corpus.lookup import read_markets, read_news, read_prices, read_state
    from swm_jax.corpus.records import read_labels, read_transitions, write_transitions
    from swm_jax.evaluation.audit import audit as check
    from swm_jax.evaluation.rows import read_predictions
    from swm_jax.evaluation.scores import evaluate
    from swm_jax.inference.forecast_file import forecast_file as forecast
    from swm_jax.labelling.label import label
    from swm_jax.method.candidates import NewsPolicy
    from swm_jax.method.protocols import About, Attributor, Dynamics, WorldModel
    from swm_jax.method.types import NewsItem, Query, State, Transition
    from swm_jax.models.calibration.calibration import Calibration
    from swm_jax.models.settings import ModelSettings
    from swm_jax.reporting.report import write_report as report
    from swm_jax.support.errors import SwmError
    from swm_jax.training.config_files import load_config
    from swm_jax.training.doctor.run import doctor
    from swm_jax.training.export_run import export_run as export
    from swm_jax.training.loop import train
    from swm_jax.workflows.ablate import ablate
    from swm_jax.workflows.backtest import backtest
    from swm_jax.workflows.calibrate import calibrate
    from swm_jax.workflows.reproduce import reproduce

# Where each name lives. It is imported on first use, so that `import swm_jax` stays quick.
_PLACES = {
    "SwmError": "support.errors:SwmError",
    "NewsItem": "method.types:NewsItem",
    "Query": "method.types:Query",
    "State": "method.types:State",
    "Transition": "method.types:Transition",
    "NewsPolicy": "method.candidates:NewsPolicy",
    "About": "method.protocols:About",
    "Attributor": "method.protocols:Attributor",
    "Dynamics": "method.protocols:Dynamics",
    "WorldModel": "method.protocols:WorldModel",
    "ModelSettings": "models.settings:ModelSettings",
    "Calibration": "models.calibration.calibration:Calibration",
    "SocialWorldModel": "analyst.social_world_model:SocialWorldModel",
    "Baseline": "baselines.baseline:Baseline",
    "read_labels": "corpus.records:read_labels",
    "read_transitions": "corpus.records:read_transitions",
    "write_transitions": "corpus.records:write_transitions",
    "read_markets": "corpus.lookup:read_markets",
    "read_news": "corpus.lookup:read_news",
    "read_prices": "corpus.lookup:read_prices",
    "read_state": "corpus.lookup:read_state",
    "import_files": "corpus.import_files:import_files",
    "build": "corpus.build:build",
    "check": "evaluation.audit:audit",
    "load_config": "training.config_files:load_config",
    "doctor": "training.doctor.run:doctor",
    "train": "training.loop:train",
    "export": "training.export_run:export_run",
    "brief": "analyst.brief.morning:brief",
    "calibrate": "workflows.calibrate:calibrate",
    "forecast": "inference.forecast_file:forecast_file",
    "evaluate": "evaluation.scores:evaluate",
    "backtest": "workflows.backtest:backtest",
    "ablate": "workflows.ablate:ablate",
    "report": "reporting.report:write_report",
    "label": "labelling.label:label",
    "read_predictions": "evaluation.rows:read_predictions",
    "baseline": "baselines.run:run_baseline",
    "reproduce": "workflows.reproduce:reproduce",
}

__all__ = [
    "About",
    "Attributor",
    "Baseline",
    "Calibration",
    "Dynamics",
    "ModelSettings",
    "NewsItem",
    "NewsPolicy",
    "Query",
    "SocialWorldModel",
    "State",
    "SwmError",
    "Transition",
    "WorldModel",
    "ablate",
    "backtest",
    "baseline",
    "brief",
    "build",
    "calibrate",
    "check",
    "doctor",
    "evaluate",
    "export",
    "forecast",
    "import_files",
    "label",
    "load_config",
    "read_labels",
    "read_markets",
    "read_news",
    "read_predictions",
    "read_prices",
    "read_state",
    "read_transitions",
    "report",
    "reproduce",
    "train",
    "write_transitions",
]


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_PLACES[name]}")


def __dir__() -> list[str]:
    return __all__
