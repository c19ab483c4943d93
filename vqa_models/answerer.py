"""Answer questions with a trained run."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kbtools.config import require_at_least
from kbtools.errors import BadInput
from kbtools.files.streams import require_file
from kbtools.layers.vocabulary import Vocabulary
from kbtools.records import Example, RankedAnswer, Reply
from kbtools.text import words
from kbtools.training.runtime import Runtime
from kbtools.training.weights import load_weights
from kbtools.vision.content import ImageContent
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.classifier import Output
from vqa_models.evidence import EvidenceFinder
from vqa_models.run import RunParts, RunSpec, read_vocabularies
from vqa_models.seeing import PhotoReader, Seen
from vqa_models.task import outputs

QUESTIONS_AT_ONCE = 8192
PHOTOS_REMEMBERED = 64
LONGEST_QUESTION = 1000


class RunAnswerer:
    """A run, with the very features, graph and corpus that it was trained on. Threads take turns."""

    def __init__(self, run: Artifact, runtime: Runtime | None = None, graph: Artifact | None = None) -> None:
        """`graph` supplies related facts if the run has no graph of its own."""
        self.run, self.spec, self.runtime = run, RunSpec.of(run), runtime or Runtime()
        self.words, self.answers = read_vocabularies(run.path)
        self.store, self.parts = self.spec.features, RunParts(self.spec, self.answers, self.runtime)
        self.model = self.parts.new_model(Vocabulary(self.words))
        load_weights(self.model, run.path)
        self.model.to(self.runtime.torch_device).eval()
        self.evidence = EvidenceFinder(run, self.parts.encoder, graph)
        self.photos = PhotoReader(self.spec, self.runtime)
        self._seen: dict[str, Seen] = {}
        self._turn = threading.Lock()

    @classmethod
    def open(
        cls, workspace: Workspace | None = None, run: str | None = None, runtime: Runtime | None = None
    ) -> "RunAnswerer":
        workspace = workspace or Workspace()
        return cls(workspace.require("run", workspace.pick("run", run)), runtime, workspace.lookup("conceptnet"))

    def answer(self, examples: Sequence[Example], top: int = 5, explain: bool = False) -> list[Reply]:
        """For questions about images in the run's feature store. The examples' own answers are not read."""
        self.store.require(example.image for example in examples)
        replies: list[Reply] = []
        for at in range(0, len(examples), QUESTIONS_AT_ONCE):
            some = examples[at : at + QUESTIONS_AT_ONCE]
            replies += self._answer(
                [e.question for e in some], [self.spec.image(e.image) for e in some], True, top, explain
            )
        return replies

    def ask(self, image: str | Path | bytes, question: str, top: int = 5) -> Reply:
        """`image` is a photo's path or its bytes, or the id of an image in the run's features."""
        if not words(question) or len(question) > LONGEST_QUESTION:
            raise BadInput(f'Write a question of up to {LONGEST_QUESTION} characters, such as "What is this for?"')
        seen = self._see(image)
        [reply] = self._answer([question], [seen.content], seen.stored, top, explain=True)
        return replace(reply, evidence={"features": seen.origin} | reply.evidence)

    def _see(self, image: str | Path | bytes) -> Seen:
        if isinstance(image, str) and not Path(image).exists():
            if image not in self.store:
                raise BadInput(f"{image} is neither a photo nor the id of one of the run's images. Check it.")
            return self.photos.stored(image)
        photo, name = (
            (image, "The photo") if isinstance(image, bytes) else (require_file(image).read_bytes(), str(image))
        )
        digest = hashlib.sha256(photo).hexdigest()
        with self._turn:
            if digest not in self._seen:
                self._seen[digest] = self.photos.read(photo, digest, name)
            if len(self._seen) > PHOTOS_REMEMBERED:
                del self._seen[next(iter(self._seen))]
            return self._seen[digest]

    def _answer(
        self, questions: list[str], images: list[ImageContent], stored: bool, top: int, explain: bool
    ) -> list[Reply]:
        require_at_least(1, top=top)
        replies: dict[int, Reply] = {}
        with self._turn:
            vocabulary = Vocabulary(self.words)
            arrays, memories = self.parts.encode(questions, images, vocabulary, stored)
            self.parts.word_sources.extend(self.model, vocabulary.words(len(self.words) + 1))
            for indices, output in outputs(self.model, arrays, np.arange(len(questions)), self.runtime):
                for row, (at, ranked) in enumerate(zip(indices, self._ranked(output, top), strict=True)):
                    replies[at] = Reply(ranked)
                    if explain:
                        read = memories.sentences[at] if memories else None
                        found = self.evidence.find(questions[at], images[at], ranked[0].answer, output.of(row), read)
                        replies[at] = Reply(ranked, found)
        return [replies[at] for at in range(len(questions))]

    def _ranked(self, output: Output, top: int) -> list[list[RankedAnswer]]:
        chances = output.logits.sigmoid() if self.spec.config.loss == "bce" else output.logits.softmax(1)
        classes = output.logits.topk(min(top, chances.shape[1])).indices
        labels, spellings = self.answers.labels, self.answers.spellings
        return [
            [RankedAnswer(spellings[each], labels[each], score) for each, score in zip(best, scores, strict=True)]
            for best, scores in zip(classes.tolist(), chances.gather(1, classes).tolist(), strict=True)
        ]
