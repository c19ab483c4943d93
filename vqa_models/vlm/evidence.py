"""Describe candidate answers for the verifier: how the model rates each, and what the knowledge says of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kbtools.evaluation.accuracy import stem_answer
from kbtools.retrieval.passage import Passage
from kbtools.retrieval.search import Search
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.fact_votes import FactVote
from vqa_models.vlm.knowledge_features import PASSAGES_PER_ANSWER, source_evidence
from vqa_models.vlm.model_features import model_features

SMALL_VOTE = 0.01
SURE_VOTE = 0.3  # only above this can the facts overrule the model outright
SURE_VOTE_SLOPE = 5.0
MIN_SHOWN_VOTE = 0.05

# For each of "fact_match", "fact_association" and their like for sentences, the weights of the features that it sums.
EvidenceWeights = Mapping[str, Mapping[str, float]]


@dataclass
class Candidate:
    """A candidate answer.

    Attributes:
        features: What the verifier reads. Its "evidence" is the sum of `evidence`.
        passages: By kind, those that hold the answer, best first.
        evidence: By kind, the logits of its best passage ("fact_match") and of its words ("fact_association").
    """

    answer: str
    features: dict[str, float]
    passages: dict[str, list[Passage]] = field(default_factory=dict)
    evidence: dict[str, float] = field(default_factory=dict)


def describe(question: str, answers: Sequence[Proposal]) -> list[Candidate]:
    """Return answers as candidates, with the features that need no knowledge."""
    features = model_features(question, answers)
    return [Candidate(answer, each) for (answer, _), each in zip(answers, features, strict=True)]


def add_evidence(
    candidates: Sequence[Candidate], search: Search, votes: Mapping[str, FactVote], weights: EvidenceWeights
) -> None:
    """Give candidates the passages and the features of each source of a search, and the facts' votes."""
    for kind in search.sources:
        found = source_evidence(search, kind, [candidate.answer for candidate in candidates])
        for candidate, evidence in zip(candidates, found, strict=True):
            candidate.passages[kind] = evidence.passages
            for name, features in ((f"{kind}_match", evidence.match), (f"{kind}_association", evidence.association)):
                candidate.evidence[name] = sum(weights[name][key] * value for key, value in features.items())
            candidate.features["evidence"] = sum(candidate.evidence.values())
    if "fact" not in search.sources:
        return
    best_vote = max((each.probability for each in votes.values()), default=0.0)
    for candidate in candidates:
        vote = votes.get(stem_answer(candidate.answer), FactVote(candidate.answer))
        candidate.features["vote"] = vote.probability
        candidate.features["log_vote"] = math.log1p(vote.probability / SMALL_VOTE)
        candidate.features["sure_vote"] = SURE_VOTE_SLOPE * max(vote.probability - SURE_VOTE, 0.0)
        candidate.features["best_vote"] = best_vote
        # A fact that gives the answer outright says more than one that only mentions it.
        if voters := [replace(fact, score=round(share, 4)) for fact, share in vote.facts if share >= MIN_SHOWN_VOTE]:
            candidate.passages["fact"] = voters[:PASSAGES_PER_ANSWER]
