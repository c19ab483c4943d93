"""The verifier, which turns candidates' features into calibrated scores, and the weights that ship for it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from kbtools.retrieval import ranking
from vqa_models.vlm.evidence import Candidate, EvidenceWeights
from vqa_models.vlm.scorer import Features, Scorer

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
IMAGES_FILE = Path(__file__).with_name("fitted_images.json")
MAX_LOG_ODDS = 30.0


@dataclass(frozen=True)
class Verifier:
    """A `Scorer`, with the Platt scaling that maps its log-odds to an answer's expected accuracy."""

    scorer: Scorer
    scale: float = 1.0
    bias: float = 0.0

    def log_odds(self, candidates: Sequence[Features]) -> np.ndarray:
        """Return each candidate's log-odds against the others and "none of them", before calibration."""
        return logit(self.scorer.probabilities(candidates)).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)

    def rank(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, float]]:
        """Return candidates with their scores from 0 to 1, best first."""
        log_odds = self.log_odds([candidate.features for candidate in candidates])
        scores = expit(self.scale * log_odds + self.bias).tolist()
        return sorted(zip(candidates, scores, strict=True), key=lambda pair: -pair[1])

    def to_json(self) -> dict[str, Any]:
        """Return the weights as JSON values."""
        return {"scale": self.scale, "bias": self.bias, "scorer": self.scorer.to_json()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Rebuild what `to_json` returned."""
        return cls(Scorer.from_json(record["scorer"]), record["scale"], record["bias"])


@dataclass(frozen=True)
class Weights:
    """All that is learned on top of the vision-language model.

    Attributes:
        facts: Scores the answers that facts give, before the model has seen them.
        evidence: Sums what the sources say of an answer into one of the verifier's features.
        verifiers: By `sources_name` of the knowledge that each reads.
    """

    facts: Scorer
    evidence: EvidenceWeights
    verifiers: Mapping[str, Verifier]

    def write(self, path: Path, **notes: Any) -> None:
        """Save the weights as JSON, after any notes on where they come from."""
        verifiers = {name: verifier.to_json() for name, verifier in self.verifiers.items()}
        record = {**notes, "facts": self.facts.to_json(), "evidence": self.evidence, "verifiers": verifiers}
        path.write_text(f"{json.dumps(record)}\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Load what `write` saved."""
        record = json.loads(path.read_text(encoding="utf-8"))
        verifiers = {name: Verifier.from_json(each) for name, each in record["verifiers"].items()}
        return cls(Scorer.from_json(record["facts"]), record["evidence"], verifiers)


def sources_name(sources: Sequence[str]) -> str:
    """Return "facts,sentences", one of the two, or "none"."""
    return ",".join(sources) or "none"


@cache
def shipped_weights() -> Weights:
    """Return the weights that come with the package. benchmarks/fit_verifier.py fits them."""
    return Weights.read(WEIGHTS_FILE)


def shipped_digest() -> str:
    """Return a digest of the shipped weights and of retrieval's, for the recipes of what they decide."""
    return hashlib.sha256(WEIGHTS_FILE.read_bytes() + ranking.WEIGHTS_FILE.read_bytes()).hexdigest()[:16]


def fitted_images(sources: Sequence[str]) -> frozenset[str]:
    """Return the identities of the images that the shipped weights for some sources were fitted to."""
    images = json.loads(IMAGES_FILE.read_text(encoding="utf-8"))
    identities = frozenset(images["model alone"])
    return identities.union(images["with knowledge"], ranking.fitted_images()) if sources else identities
