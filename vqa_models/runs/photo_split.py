"""Answer a split from its photos, for a model that was not made for that dataset."""

import hashlib
from collections.abc import Set
from functools import cached_property
from typing import Any

from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.datasets.subset import digest_questions
from kbtools.evaluation.answer_forms import AnswerForms
from kbtools.evaluation.metrics import metric_of
from kbtools.vision.dataset_photos import require_photos
from kbtools.vision.photos import read_photo
from kbtools.vision.store import FeatureStore
from kbtools.vision.trained_images import identifier
from kbtools.workspace.workspace import Workspace
from vqa_models.predictor import Predictor
from vqa_models.reply import Reply
from vqa_models.runs.leaks import scorable_examples


class PhotoSplit:
    """The questions of a split that a model may be scored on, with their photos.

    Args:
        workspace: Where the dataset is, and where COCO's photos are downloaded to.
        dataset: A dataset that has the photos of this split.
        split: The split's name.
        trained_on: The identities of the images that the model was trained on.
        skip_seen: Leave out the questions about those images, instead of refusing.

    Attributes:
        examples: The questions that may be scored.
        photos: Their photos, by image.
    """

    def __init__(
        self, workspace: Workspace, dataset: Dataset, split: str, trained_on: Set[str], skip_seen: bool
    ) -> None:
        self.dataset = dataset
        self.split = split
        examples = dataset.examples(split)
        images = sorted({example.image for example in examples})
        self.photos = require_photos(dataset, workspace.cache, images)
        # A run that was trained on imported features may know a picture only as an entry of that store.
        store = FeatureStore.assigned(workspace, dataset, "features") if trained_on else None
        self._stored_identities = identifier(dataset, store.artifact if store else dataset.artifact)
        self.examples = scorable_examples(examples, self._identities, trained_on, split, skip_seen)

    def settings(self) -> dict[str, str]:
        """Return the split's part of an evaluation's recipe, with a digest of its photos as they are now."""
        photos = "".join(self.photos[example.image].digest for example in self.examples)
        return {
            "split": self.split,
            "questions": digest_questions(self.examples),
            "metric": metric_of(self.dataset).name,
            "photos": hashlib.sha256(photos.encode()).hexdigest(),
        }

    def replies(self, predictor: Predictor[Any], examples: list[Example], explain: bool) -> list[Reply]:
        """Return a model's replies to some of the examples, each with only its best answer."""
        contents = {}
        for image in dict.fromkeys(example.image for example in examples):
            photo = self.photos[image]
            contents[image] = predictor.encode_photo(read_photo(photo.path), photo.digest, photo.path).content
        questions = [example.question for example in examples]
        images = [contents[example.image] for example in examples]
        return predictor.predict(questions, images, stored=False, top=1, explain=explain)

    def best_answers(self, predictor: Predictor[Any], examples: list[Example]) -> list[str]:
        """Return a model's best answer to each example, in the dataset's own form."""
        replies = self.replies(predictor, examples, explain=False)
        return [self._to_dataset_form(reply.answers[0].answer) for reply in replies]

    def _identities(self, image: str) -> frozenset[str]:
        return self.dataset.image_identities(image, self.photos[image].digest) | self._stored_identities(image)

    @cached_property
    def _to_dataset_form(self) -> AnswerForms:
        return training_forms(self.dataset, self.split)


def training_forms(dataset: Dataset, split: str) -> AnswerForms:
    """Return the forms of a dataset's training answers, less those of the split being scored, if it is held out."""
    scored = set(dataset.examples(split))
    return AnswerForms([each for each in dataset.all_training_examples() if each not in scored])
