"""Refuse to score a model on images that it was trained on. VQA v2 and A-OKVQA contain OK-VQA's test images."""

from collections.abc import Set

from kbtools.console.messages import argument
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.datasets.subset import Identify, without_images
from kbtools.errors import BadInput
from kbtools.vision.trained_images import identifier, stored_images, training_images
from kbtools.workspace.artifact import Artifact


def unseen_examples(run: Artifact, split: str, skip_seen: bool) -> list[Example]:
    """Return the examples of a split that a stored run may be scored on, as `scorable_examples` does."""
    dataset = Dataset.of(run)
    identify = identifier(dataset, stored_images(run))
    return scorable_examples(dataset.examples(split), identify, training_images([run]), split, skip_seen)


def scorable_examples(
    examples: list[Example], identify: Identify, trained_on: Set[str], split: str, skip_seen: bool
) -> list[Example]:
    """Return the examples of a split whose images have none of the identities in `trained_on`.

    Raises:
        BadInput: If that is none of them or, without `skip_seen`, not all of them.
    """
    unseen = without_images(examples, identify, trained_on)
    leaked = sorted({example.image for example in examples} - {example.image for example in unseen})
    if leaked and not skip_seen:
        raise BadInput(
            f"{len(leaked):,} images of the {split} split, such as {leaked[0]}, are among those trained on, under "
            f"that name or another. Score only the rest with {argument('skip_seen', True)} or, when training a run or "
            f"one to start from, leave them out with {argument('exclude_images_of', 'DATASET')}."
        )
    if not unseen:
        raise BadInput(f"Every image of the {split} split is among those trained on. Score another split or dataset.")
    return unseen
