"""Propose, then verify: a vision-language model's answers, weighed against the knowledge for each."""

from collections.abc import Callable, Iterable
from functools import cached_property

from kbtools.errors import BadInput
from vqa_models.predictor import ImageInput, Predictor
from vqa_models.reply import Evidence, ModelAnswer, RankedAnswer, Reply, empty_evidence
from vqa_models.vlm.candidates import CandidateFinder, Candidates
from vqa_models.vlm.control import shuffled
from vqa_models.vlm.evidence import Candidate, describe
from vqa_models.vlm.explanation import supporting_evidence
from vqa_models.vlm.query import LazyPhoto, Query
from vqa_models.vlm.verifier import Verifier, shipped_weights

NO_ANSWER = RankedAnswer("unknown", "unknown", 0.0)
SHOWN_LABELS = 5


class VlmPredictor(Predictor[LazyPhoto]):
    """The run `vlm`, or one that was trained from it. The models are loaded at the first question.

    Args:
        open_finder: Loads what proposes the answers and retrieves their evidence.
        verifier: Scores them.
        note: What to tell the user about the model and its knowledge.
        is_control: The verifier was trained with shuffled knowledge, so it answers only after `shuffle`.
    """

    def __init__(
        self,
        open_finder: Callable[[], CandidateFinder],
        verifier: Verifier,
        note: str,
        is_control: bool = False,
    ) -> None:
        self._open_finder = open_finder
        self._verifier = verifier
        self._note = note
        self.is_control = is_control
        self._lookups: dict[Query, Query] = {}

    @cached_property
    def finder(self) -> CandidateFinder:
        """What proposes the answers and retrieves their evidence."""
        return self._open_finder()

    def shuffle(self, questions: Iterable[Query]) -> None:
        """From now on, give each of these questions the knowledge of another of them."""
        self._lookups = shuffled(questions)

    def check_question(self, question: str) -> None:
        """Refuse a single question to a control, which has no other question to take knowledge from."""
        if self.is_control:
            raise BadInput("This run is a shuffled control, which is only for scoring whole splits. Ask another run.")

    def stored_image(self, image: str) -> None:
        """Return None: this model answers only from photos."""

    def require_image(self, image: str) -> ImageInput[LazyPhoto]:
        """Refuse a name that is no file's, since there are no stored images that it could be the id of."""
        raise BadInput(f"There is no photo {image}. Check its path.")

    def encode_photo(self, photo: bytes, digest: str, name: str) -> ImageInput[LazyPhoto]:
        """Return the photo as it is, once it is known to be one."""
        lazy_photo = LazyPhoto(digest, name, lambda: photo)
        lazy_photo.load()  # so that a bad file is refused before the model is fetched
        return ImageInput(lazy_photo, stored=False, origin={"source": "pixels", "note": self._note})

    def predict(
        self, questions: list[str], images: list[LazyPhoto], stored: bool, top: int, explain: bool
    ) -> list[Reply]:
        """Answer each question in the model's or a fact's own words, or with "unknown" if neither has any."""
        queries = list(map(Query, images, questions))
        replies = []
        for query, candidates in zip(queries, self.finder.find(queries, self._lookups), strict=True):
            ranked = self._verifier.rank(candidates.answers)
            answers = [RankedAnswer(each.answer, each.answer, score) for each, score in ranked[:top]]
            best = ranked[0][0] if ranked else None
            evidence = self._explain(query, candidates, best) if explain else Evidence()
            replies.append(Reply(answers or [NO_ANSWER], evidence))
        return replies

    def _explain(self, query: Query, candidates: Candidates, best: Candidate | None) -> Evidence:
        evidence = empty_evidence()
        if knowledge := self.finder.knowledge:
            alone = describe(query.question, candidates.proposals)
            ranked = shipped_weights().verifiers["none"].rank(alone)
            answer, score = (ranked[0][0].answer, ranked[0][1]) if ranked else (NO_ANSWER.answer, NO_ANSWER.score)
            evidence["model_alone"] = ModelAnswer(answer=answer, score=score)
            evidence["used"] = [f"{kind}s" for kind in knowledge.sources]
            evidence["labels"] = list(candidates.lookup.labels[:SHOWN_LABELS])
            if best:
                evidence.update(supporting_evidence(self._verifier, best, candidates.lookup))
        return evidence
