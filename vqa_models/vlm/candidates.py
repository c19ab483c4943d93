"""Collect questions' candidate answers, from the model's beams and from the facts, with the evidence for each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from kbtools.retrieval.knowledge_base import KnowledgeBase
from kbtools.retrieval.search import Search
from kbtools.wikipedia import queries
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.evidence import Candidate, add_evidence, describe
from vqa_models.vlm.fact_answers import asked_subjects
from vqa_models.vlm.fact_votes import new_answers, vote
from vqa_models.vlm.query import AnswerModel, LazyPhoto, Query
from vqa_models.vlm.verifier import Weights

SUBJECT_QUESTION = "What is the main object in this photo?"
MIN_SUBJECT_PROBABILITY = 0.01
MIN_SUBJECT_RATIO = 0.1  # of the likeliest subject's probability

Labeller = Callable[[LazyPhoto], tuple[str, ...]]


@dataclass(frozen=True)
class Candidates:
    """A question's candidate answers.

    Attributes:
        proposals: The model's own answers, likeliest first.
        answers: Those, and then the facts' answers, each with its features and evidence.
        lookup: The question and the photo's labels that the evidence was retrieved for.
    """

    proposals: list[Proposal]
    answers: list[Candidate]
    lookup: queries.Query


class FurtherEvidence(Protocol):
    """A source of more features, which a trained run's verifier reads."""

    names: tuple[str, ...]

    def __call__(self, query: Query, candidates: Candidates) -> Sequence[Mapping[str, float]]:
        """Return the features in `names` for each candidate."""
        ...


@dataclass
class CandidateFinder:
    """Proposes answers, and retrieves the evidence for them.

    Attributes:
        model: The vision-language model.
        knowledge: The facts and sentences, or None.
        labeller: Names what a photo shows, or None if nothing needs that.
        weights: Those for the facts' answers and for the evidence. Their verifiers are not used here.
        batch_size: How many questions the model is asked at once.
        further_evidence: Sources of more features.
    """

    model: AnswerModel
    knowledge: KnowledgeBase | None
    labeller: Labeller | None
    weights: Weights
    batch_size: int
    further_evidence: Sequence[FurtherEvidence] = ()

    def find(self, questions: Sequence[Query], lookups: Mapping[Query, Query] | None = None) -> Iterator[Candidates]:
        """Yield each question's candidates.

        Args:
            questions: What the model is asked.
            lookups: For a shuffled control, the other question whose facts and sentences each one gets.
        """
        for start in range(0, len(questions), self.batch_size):
            batch = questions[start : start + self.batch_size]
            yield from self._find_batch(batch, [lookups[query] for query in batch] if lookups else batch)

    def _find_batch(self, questions: Sequence[Query], lookups: Sequence[Query]) -> list[Candidates]:
        searches = [self._search(lookup) for lookup in lookups]
        votes = [vote(search, self.weights.facts) if search else {} for _, search in searches]
        proposals = self.model.propose_batch(questions)
        from_facts = [new_answers(tally.values(), proposed) for tally, proposed in zip(votes, proposals, strict=True)]
        to_score = [(query, answer) for query, answers in zip(questions, from_facts, strict=True) for answer in answers]
        probabilities = iter(self.model.score_batch(to_score))

        found = []
        for index, (query, (lookup, search)) in enumerate(zip(questions, searches, strict=True)):
            answers = [*proposals[index], *(Proposal(answer, next(probabilities)) for answer in from_facts[index])]
            described = describe(query.question, answers)
            if search:
                add_evidence(described, search, votes[index], self.weights.evidence)
            candidates = Candidates(proposals[index], described, lookup)
            for source in self.further_evidence:
                for candidate, features in zip(described, source(query, candidates), strict=True):
                    candidate.features.update(features)
            found.append(candidates)
        return found

    def _search(self, query: Query) -> tuple[queries.Query, Search | None]:
        lookup = queries.Query(query.question, self.labeller(query.photo) if self.labeller else ())
        if self.knowledge is None:
            return lookup, None
        search = self.knowledge.search(lookup)
        if seen := self._seen_subjects(search, query.photo):
            lookup = queries.Query(query.question, tuple(dict.fromkeys([*seen, *lookup.labels])))
            search = self.knowledge.search(lookup)
        return lookup, search

    def _seen_subjects(self, search: Search, photo: LazyPhoto) -> list[str]:
        """Return those subjects of the user's own facts that the model sees in the photo, surest first.

        The labeller knows only common things, and a user's facts may be about anything.
        """
        subjects = asked_subjects(search)
        probabilities = dict(zip(subjects, self.model.score(Query(photo, SUBJECT_QUESTION), subjects), strict=True))
        floor = max(MIN_SUBJECT_PROBABILITY, MIN_SUBJECT_RATIO * max(probabilities.values(), default=0.0))
        seen = [subject for subject in subjects if probabilities[subject] >= floor]
        return sorted(seen, key=lambda subject: -probabilities[subject])
