"""The detector features that a run reads: those stored for its images, and a new photo's, made the same way."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from kbtools.console.messages import command
from kbtools.console.progress import log
from kbtools.errors import BadInput
from kbtools.text.words import content_words
from kbtools.training.runtime import Runtime
from kbtools.vision.content import ImageContent
from kbtools.vision.extraction.config import ExtractionConfig
from kbtools.vision.photos import decode
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from vqa_models.predictor import ImageInput
from vqa_models.reply import ImageOrigin

if TYPE_CHECKING:
    from kbtools.vision.extraction.extractor import Extractor


class PhotoFeatures:
    """The features of images, with their captions if the run reads any.

    Attributes:
        store: The features that the run was trained on.
        captions: The store of its captions, or None.
    """

    def __init__(self, inputs: Mapping[str, Artifact], runtime: Runtime) -> None:
        self.store = FeatureStore(inputs["features"])
        self.captions = FeatureStore(inputs["captions"]) if "captions" in inputs else None
        self.runtime = runtime

    @property
    def are_imported_labels(self) -> bool:
        """Whether the run reads nothing of an image but labels that another tool made."""
        return not (self.store.extraction or self.store.vector_width or self.captions)

    def __getitem__(self, image: str) -> ImageContent:
        """Return a stored image by its id."""
        if not self.captions:
            return self.store[image]
        self.captions.require([image])
        return replace(self.store[image], captions=self.captions[image].captions)

    def stored(self, image: str) -> ImageInput[ImageContent] | None:
        """Return a stored image with its origin, or None if no image has this id."""
        if image not in self.store:
            return None
        return ImageInput(self[image], stored=True, origin={"source": "stored", "image": image})

    def extract(self, photo: bytes, digest: str, name: str) -> ImageInput[ImageContent]:
        """Return a photo's features. They come from the store if it has the same bytes; a file name never counts."""
        image = self.store.by_digest.get(digest)
        if image and (stored := self.stored(image)):
            return stored
        pixels = decode(photo, name)  # first, so that a bad file is refused before any model is loaded
        content = self._extractor.describe(pixels, name)
        if not self.store.extraction:
            return self._as_imported_labels(content)
        origin = cast(ImageOrigin, {"source": "extracted", **self.store.extraction})
        return ImageInput(content, stored=False, origin=origin)

    @cached_property
    def _extractor(self) -> "Extractor":
        """The models that made the stored features or, for imported labels, the default ones."""
        extraction = self.store.extraction
        if not extraction and self.store.vector_width:
            raise BadInput(
                "This run was trained on imported region vectors, and the model that made them is not here to "
                "treat a new photo alike. Ask about a stored image by its id, or train on "
                f"{command('extract_features')}."
            )
        settings = dict(extraction or {})
        if self.captions:
            settings |= self.captions.extraction or {"captions": len(self.captions.captions[0])}
        pass_settings = self.store.artifact.settings.get("pass", {})
        if extraction and "revision" not in pass_settings:
            log.warning(
                "This run's features do not record their models' revisions, so today's models of those names are "
                "used. To be sure that they match, run %s and train again",
                command("extract_features"),
            )
        precision = "fp32" if pass_settings.get("bf16") is False else "auto"

        from kbtools.vision.extraction.extractor import Extractor

        return Extractor(ExtractionConfig(**settings), Runtime(self.runtime.device, precision))

    def _as_imported_labels(self, content: ImageContent) -> ImageInput[ImageContent]:
        """Reduce a photo's features to labelled boxes, for a run that was trained on another detector's labels."""
        labelled = np.flatnonzero([bool(label) for label in content.labels])
        scores = content.scores[labelled]
        if len(scores) and len(self.store.scores):
            # One detector's 0.9 is another's 0.4.
            scores = (scores * self.store.scores.mean() / scores.mean()).clip(max=1)
        labels = tuple(content.labels[index] for index in labelled)
        content = replace(content, boxes=content.boxes[labelled], scores=scores, labels=labels, vectors=None, grid=None)
        known = sum(self._label_words.issuperset(content_words(name)) for name in content.names)
        origin: ImageOrigin = {
            "source": "built-in labeller",
            "label_overlap": round(100 * known / max(1, len(content.names)), 1),
            "note": "The run was trained on imported labels, so this photo was labelled by the built-in models. "
            f"The run knows {known} of those {len(content.names)} labels.",
        }
        return ImageInput(content, stored=False, origin=origin)

    @cached_property
    def _label_words(self) -> set[str]:
        return set(content_words(" ".join(self.store.label_names)))
