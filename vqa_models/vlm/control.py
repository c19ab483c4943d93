"""The shuffled control: each question gets the knowledge of a question about another photo."""

import hashlib
from collections.abc import Iterable

from kbtools.errors import BadInput
from vqa_models.vlm.query import Query


def shuffled(questions: Iterable[Query]) -> dict[Query, Query]:
    """Pair each question with the one whose knowledge it gets. The pairs do not depend on the questions' order."""
    ordered = sorted(set(questions), key=_shuffle_key)
    digests = [query.photo.digest for query in ordered]
    if len(set(digests)) < 2:
        raise BadInput("The shuffled control needs questions about at least two photos. Name a larger split.")
    pairs = {}
    for index, query in enumerate(ordered):
        other = index
        while digests[other] == digests[index]:
            other = (other + 1) % len(ordered)
        pairs[query] = ordered[other]
    return pairs


def _shuffle_key(query: Query) -> bytes:
    return hashlib.sha256(f"{query.photo.digest}{query.question}".encode()).digest()
