"""Choose the training questions that every stage of a run learns from."""

import hashlib
import json
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from kbtools.console.messages import setting
from kbtools.console.progress import log
from kbtools.datasets.dataset import HELD_OUT_SHARE, Dataset, image_hash, split_by_image
from kbtools.datasets.example import Example
from kbtools.errors import BadInput

# An image's name -> its identities. Two images are the same picture if they share one.
Identify = Callable[[str], frozenset[str]]


@dataclass(frozen=True)
class TrainingSubset:
    """The questions that models are trained on, and those held out to choose epochs and other settings.

    Attributes:
        dataset: Where the questions come from.
        train_examples: The questions to train on.
        held_out: Questions about other pictures. A refit trains on these too.
        identify: Gives the identities of the dataset's images.
        settings: What a stage that learns adds to its recipe: a digest of the choice, or nothing if this is
            the dataset's whole training split, divided as usual.
        is_default: No fraction or exclusion was asked for.
    """

    dataset: Dataset
    train_examples: list[Example]
    held_out: list[Example]
    identify: Identify
    settings: dict[str, str]
    is_default: bool

    @classmethod
    def choose(
        cls,
        dataset: Dataset,
        identify: Identify,
        fraction: float = 1.0,
        excluded: Set[str] | None = None,
        with_skipped: bool = False,
    ) -> "TrainingSubset":
        """Leave out the images with an `excluded` identity, then keep a `fraction` of those not held out.

        A smaller fraction is part of every larger one. A copy of a held-out picture is held out with it.
        `with_skipped` adds the training questions that the import left out for lack of a photo.
        """
        all_train, all_held_out = dataset.train_and_held_out()
        if with_skipped:
            all_train += dataset.skipped_training_examples()
        train = without_images(all_train, identify, excluded or set())
        held_out = without_images(all_held_out, identify, excluded or set())
        if excluded is not None:
            left_out = len(_images(all_train + all_held_out)) - len(_images(train + held_out))
            log.info("Leaving out %s training images that the excluded dataset tests on", f"{left_out:,}")
        if not held_out:
            held_out, train = split_by_image(train, HELD_OUT_SHARE, photos={})

        held_out_identities = identities_of(held_out, identify)
        copies = {image for image in _images(train) if identify(image) & held_out_identities}
        held_out += [example for example in train if example.image in copies]
        images = sorted(_images(train) - copies, key=image_hash)
        kept = set(images[: round(fraction * len(images))])
        train = [example for example in train if example.image in kept]
        if not (train and held_out):
            raise BadInput(
                f"{dataset.name} has {len(kept)} images left to train on and {len(_images(held_out))} to hold out, "
                f"and needs different pictures for both. Raise {setting('train_fraction')}, exclude fewer, "
                "or add images."
            )
        is_whole_split = train == all_train and held_out == all_held_out
        settings = {} if is_whole_split else {"subset": digest_questions(train, held_out)}
        return cls(dataset, train, held_out, identify, settings, is_default=fraction == 1 and excluded is None)

    def trained_on(self, refit: bool = False) -> list[Example]:
        """Return the questions that a stage's final weights are trained on."""
        return self.train_examples + self.held_out if refit else self.train_examples

    def identities(self, refit: bool = False) -> set[str]:
        """Return the identities of the images in `trained_on`."""
        return identities_of(self.trained_on(refit), self.identify)


def identities_of(examples: Iterable[Example], identify: Identify) -> set[str]:
    """Collect the identities of the examples' images."""
    return {identity for image in _images(examples) for identity in identify(image)}


def without_images(examples: list[Example], identify: Identify, identities: Set[str]) -> list[Example]:
    """Return the examples whose image has none of these identities."""
    unwanted = {image for image in _images(examples) if not identities.isdisjoint(identify(image))}
    return [example for example in examples if example.image not in unwanted]


def digest_questions(*groups: Iterable[Example]) -> str:
    """Digest a choice among one dataset's questions, for a recipe."""
    ids = [[example.id for example in group] for group in groups]
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]


def _images(examples: Iterable[Example]) -> set[str]:
    return {example.image for example in examples}
