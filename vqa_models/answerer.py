"""Keep a run loaded, and answer questions with it."""

import hashlib
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kbtools.datasets.example import MAX_QUESTION_CHARACTERS, Example
from kbtools.errors import BadInput
from kbtools.runtime.config import require_at_least
from kbtools.text.words import words
from kbtools.training.runtime import Runtime
from kbtools.vision.photos import content_and_name
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import WorkspaceLike, as_workspace
from vqa_models.catalog import kind_of, load_run
from vqa_models.predictor import ImageInput, Predictor
from vqa_models.reply import Evidence, Reply
from vqa_models.runs.naming import find_run
from vqa_models.runs.vocabularies import read_vocabularies
from vqa_models.vlm.variant import KnowledgeChoice, choose_variant

MAX_CACHED_PHOTOS = 64


class RunAnswerer:
    """A loaded run of any model, with the very inputs that it was trained on. Threads may share one.

    Attributes:
        run: The run's artifact, or None for `vlm`, which has none.
        predictor: Its model.
        answers: The answers that it can give, or None if it has no fixed list.
    """

    def __init__(
        self, run: Artifact | Predictor[Any], runtime: Runtime | None = None, graph: Artifact | None = None
    ) -> None:
        """Load a run, or take a loaded model. `graph` supplies related facts if a run has no graph of its own."""
        self.run = run if isinstance(run, Artifact) else None
        self.predictor = load_run(run, runtime or Runtime(), graph) if isinstance(run, Artifact) else run
        has_answer_list = self.run and kind_of(self.run).needs.answer_list
        self.answers = read_vocabularies(self.run.path).answers if self.run and has_answer_list else None
        self._photo_cache: dict[str, ImageInput[Any]] = {}
        self._lock = threading.Lock()

    @classmethod
    def open(
        cls,
        workspace: WorkspaceLike = None,
        run: str | None = None,
        runtime: Runtime | None = None,
        knowledge: KnowledgeChoice = None,
    ) -> "RunAnswerer":
        """Load a run by its name, by default the only trained one, or `vlm` if there is none.

        `knowledge` is for `vlm`: "none", "facts", "sentences" or both. By default it uses whichever the workspace has.
        """
        workspace = as_workspace(workspace)
        name, artifact = find_run(workspace, run)
        variant = choose_variant(name, artifact, knowledge)
        if artifact:
            return cls(artifact, runtime, workspace.lookup("conceptnet"))

        from vqa_models.vlm.untrained import untrained_predictor

        predictor = untrained_predictor(workspace, variant.sources, runtime or Runtime())
        predictor.is_control = variant.shuffled
        return cls(predictor)

    def ask(self, image: str | Path | bytes, question: str, top: int = 5) -> Reply:
        """Answer one question, with evidence.

        Args:
            image: A photo's path or its bytes, or the id of one of the run's stored images.
            question: The question's text.
            top: The most answers to return.
        """
        require_at_least(1, top=top)
        if len(question) > MAX_QUESTION_CHARACTERS or not words(question):
            raise BadInput(
                f'Write a question of up to {MAX_QUESTION_CHARACTERS} characters, such as "What is this for?"'
            )
        self.predictor.check_question(question)
        image_input = self.read_image(image)
        with self._lock:
            [reply] = self.predictor.predict([question], [image_input.content], image_input.stored, top, explain=True)
        return replace(reply, evidence=Evidence(features=image_input.origin) | reply.evidence)

    def answer(self, examples: Sequence[Example], top: int = 5, explain: bool = False) -> list[Reply]:
        """Answer many questions about the run's stored images, in batches.

        Args:
            examples: The questions. Their own answers are not read.
            top: The most answers to return for each.
            explain: Whether to gather each reply's evidence, which is slower.
        """
        require_at_least(1, top=top)
        replies: list[Reply] = []
        chunk_size = self.predictor.CHUNK_SIZE
        for start in range(0, len(examples), chunk_size):
            with self._lock:
                replies += self.predictor.predict_examples(examples[start : start + chunk_size], top, explain)
        return replies

    def read_image(self, image: str | Path | bytes) -> ImageInput[Any]:
        """Return the model's input for a photo or a stored image. The latest photos' inputs are cached."""
        if isinstance(image, str) and not os.path.exists(image):  # noqa: PTH110  # Path.exists raises on a long name
            return self.predictor.require_image(image)
        photo, name = content_and_name(image)
        digest = hashlib.sha256(photo).hexdigest()
        with self._lock:
            if digest not in self._photo_cache:
                self._photo_cache[digest] = self.predictor.encode_photo(photo, digest, name)
            if len(self._photo_cache) > MAX_CACHED_PHOTOS:
                oldest = next(iter(self._photo_cache))
                del self._photo_cache[oldest]
            return self._photo_cache[digest]

    def draw(self, image: str | Path | bytes, reply: Reply) -> bytes | None:
        """Return a PNG of the steps that led to a reply of `ask`, or None if the model does not work in steps."""
        return self.predictor.draw(self.read_image(image).content, reply)
