"""The head that turns the reader's state into the chances of the five verdicts.

Axes: N headlines, D hidden size, V verdicts.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.special import log_softmax

from swm_jax.environment import usable_cache
from swm_jax.models.zero_shot.cases import InventedCase, some_of, training_cases
from swm_jax.models.zero_shot.constants import BACKBONE
from swm_jax.models.zero_shot.reader import PREAMBLE, Reader
from swm_jax.models.zero_shot.verdicts import Verdict
from swm_jax.support.errors import SwmError
from swm_jax.support.files import atomic, sha256

log = logging.getLogger(__name__)

FILE = Path(__file__).with_name("head.safetensors")  # This is the head of the default backbone.
FORMAT_VERSION = 1  # This is part of a kept head's name, so another version is fitted anew.
FOLDER = "swm_jax/heads"  # This path is inside the user's cache folder.
PENALTY = 300.0  # Half of the squared weights, times this, is added to the sum of the losses.
SHARPEN = 1.4  # So strong a penalty leaves the chances too timid, so the logits are scaled up.
# A first use reads at most this many cases, and fewer if the backbone is so large that they would
# take over ten minutes on two cores. The work is the number of cases times the number of weights.
MOST_CASES, MOST_WORK = 2400, 4e12


class Classifier(NamedTuple):
    usual: Any  # The mean state. [D]
    spread: Any  # Its standard deviation. [D]
    weight: Any  # [D, V]
    bias: Any  # [V]

    def chances(self, states: Any) -> Any:
        """[..., D] -> [..., V]. It also takes JAX's arrays."""
        logits = (states - self.usual) / self.spread @ self.weight + self.bias
        odds = logits.__array_namespace__().exp(logits - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

    @classmethod
    def fit(cls, states: np.ndarray, cases: Sequence[InventedCase]) -> Self:
        from scipy.optimize import minimize

        usual, spread = states.mean(0), states.std(0) + 1e-6
        # The constant is large, so that the penalty hardly holds the bias back.
        x = np.column_stack([(states - usual) / spread, np.full(len(states), 10.0)])
        truth = np.eye(len(Verdict))[[case.verdict for case in cases]]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            log_chances = log_softmax(x @ flat.reshape(-1, len(Verdict)), axis=1)
            gradient = (x.T @ (np.exp(log_chances) - truth)).ravel() + PENALTY * flat
            return PENALTY * flat @ flat / 2 - (truth * log_chances).sum(), gradient

        best = minimize(loss, np.zeros(x.shape[1] * len(Verdict)), jac=True, method="L-BFGS-B")
        weight = SHARPEN * best.x.reshape(-1, len(Verdict))
        return cls(*(a.astype(np.float32) for a in (usual, spread, weight[:-1], 10 * weight[-1])))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**load_file(file))

    def save(self, file: Path) -> None:
        with atomic(file) as temporary:
            temporary.write_bytes(save(self._asdict()))


def classifier_id(reader: Reader) -> str:
    """Changes whenever the backbone's head would, and is known without fitting it."""
    return reader.folder.identity(FORMAT_VERSION, PREAMBLE, sha256(FILE)).hex()[:16]


def classifier_for(reader: Reader) -> Classifier:
    """Returns the shipped head, or for another backbone, one that is fitted once and kept."""
    if str(reader.folder.source) == BACKBONE:
        return Classifier.load(FILE)
    folder = usable_cache(FOLDER)
    if file := folder and folder / f"{classifier_id(reader)}.safetensors":
        with suppress(OSError, SafetensorError):
            return Classifier.load(file)
    arch = reader.backbone.arch
    weights = reader.depth * arch.hidden_size * 3 * (arch.intermediate_size + arch.hidden_size)
    cases = some_of(training_cases(), int(min(MOST_CASES, MOST_WORK / weights)))
    log.warning("Fitting a head for this backbone, once, on %d headlines.", len(cases))
    fitted = Classifier.fit(reader.read([case.pair for case in cases]), cases)
    if file:
        with suppress(SwmError):  # Its states are cached, so fitting it again takes only seconds.
            fitted.save(file)
    return fitted
