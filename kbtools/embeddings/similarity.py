"""Score embeddings against people's ratings of word pairs, such as MEN and WordSim-353."""

from itertools import chain
from pathlib import Path
from typing import TypedDict

from kbtools.console.progress import log
from kbtools.embeddings.space import ConceptSpace
from kbtools.embeddings.text_vectors import NO_ENCODER
from kbtools.errors import BadInput
from kbtools.files.tables import read_plain_table
from kbtools.workspace.workspace import WorkspaceLike

COLUMNS = {
    "first_word": "(word|term)_?(1|a)|first_word",
    "second_word": "(word|term)_?(2|b)|second_word",
    "rating": "rating|score|sim|similarity|relatedness|human(_mean)?|simlex999",
}


class KgeEvalResult(TypedDict):
    """The result of `kge_eval`."""

    spearman: float
    coverage: float
    pairs: int
    encoder: str
    embeddings: str


def read_word_pairs(path: Path) -> tuple[list[tuple[str, str]], list[float]]:
    """Read the pairs of words in a table, and their ratings."""
    rows = list(read_plain_table(path, COLUMNS))
    ratings = [row.number("rating") for row in rows]
    if len(set(ratings)) < 2:
        raise BadInput(f"{path} needs pairs with different ratings. Write each line as: word, word, rating.")
    return [(row.text("first_word"), row.text("second_word")) for row in rows], ratings


def kge_eval(workspace: WorkspaceLike, word_similarity: str | Path) -> KgeEvalResult:
    """Correlate the relatedness of word pairs with people's ratings of them.

    Args:
        workspace: Holds the embeddings.
        word_similarity: A table of word, word and rating.

    Returns:
        Spearman's rho over all the pairs, their number, the fraction that have both words in the graph, the text
        `encoder` or "none", and the embeddings' id.
    """
    from scipy.stats import spearmanr

    space = ConceptSpace.open(workspace)
    pairs, ratings = read_word_pairs(Path(word_similarity))
    if space.note:
        log.info("%s", space.note)
    words = sorted(set(chain.from_iterable(pairs)))
    vectors = dict(zip(words, space.encode(words), strict=True))
    in_graph = set(filter(space.find_concept, words))
    cosines = [float(vectors[first] @ vectors[second]) for first, second in pairs]
    spearman = float(spearmanr(ratings, cosines).statistic) if len(set(cosines)) > 1 else 0.0
    return {
        "spearman": spearman,
        "coverage": sum(map(in_graph.issuperset, pairs)) / len(pairs),
        "pairs": len(pairs),
        "encoder": space.encoder or NO_ENCODER,
        "embeddings": space.embeddings.id,
    }
