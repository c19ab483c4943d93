"""Turn questions and image content into the arrays that every model reads."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from kbtools.layers.inputs import QuestionArrays
from kbtools.layers.vocabulary import Vocabulary
from kbtools.text import words
from kbtools.vision.content import ImageContent
from kbtools.vision.store import FeatureStore

LABEL_WORDS = 4
MOST_TAGS = 32
WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


def region_names(image: ImageContent, most_regions: int) -> list[str]:
    """The label of each region that a model sees: the surest boxes, then the whole-image labels."""
    return [*image.labels[:most_regions], *image.tags[:MOST_TAGS]]


def encode_questions(
    questions: Sequence[str],
    images: Sequence[ImageContent],
    vocabulary: Vocabulary,
    most_tokens: int,
    most_regions: int,
    store: FeatureStore | None = None,
) -> QuestionArrays:
    """If the images are from `store`, their pixel vectors stay on disk until a batch needs them."""
    split = lru_cache(None)(words)
    names, boxes, scores, pixel_rows, offsets = [], [], [], [], [0]
    pixels_before = 0
    for image in images:
        seen = region_names(image, most_regions)
        boxed = min(len(image.labels), most_regions)
        tags = len(seen) - boxed
        first = store.offsets[store.rows[image.image], 0] if store else pixels_before
        pixels_before += len(image.labels)
        names += seen
        boxes += [image.boxes[:boxed], WHOLE_IMAGE.repeat(tags, 0)]
        scores += [image.scores[:boxed].clip(1e-3), np.zeros(tags, np.float32)]
        pixel_rows += [*range(first, first + boxed), *[-1] * tags]
        offsets.append(len(names))
    own_pixels = [] if store else [image.vectors for image in images if image.vectors is not None]
    return QuestionArrays(
        tokens=vocabulary.padded(map(words, questions), most_tokens),
        region_offsets=np.array(offsets),
        region_words=vocabulary.padded(map(split, names), LABEL_WORDS),
        boxes=np.concatenate(boxes, dtype=np.float32),
        region_scores=np.concatenate(scores, dtype=np.float32),
        pixel_rows=np.array(pixel_rows, np.int64),
        pixels=np.concatenate(own_pixels) if own_pixels else store.vectors if store else None,
    )
