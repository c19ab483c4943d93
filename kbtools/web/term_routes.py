"""The routes about terms, which need not be in the graph: /related/…, /relatedness and /uri."""

import math
import re
import unicodedata
from collections import defaultdict
from itertools import dropwhile

from kbtools.conceptnet.terms import to_uri
from kbtools.conceptnet.web_api import address
from kbtools.text.words import fold_case
from kbtools.web.replies import Json, Refusal, Request, error, finite_number

RELATED_LIMIT = 50
MAX_RELATED_LIMIT = 100
MAX_LIST_TERMS = 100
MAX_TERM_LENGTH = 500
DECIMALS = 3

# A comma stays in a word only between digits, as in 1,000.
_BETWEEN_WORDS = re.compile(r"[\s_/\\;?!()\[\]\"\u2010-\u2015-]+|(?<!\d),|,(?!\d)")
_LANGUAGE = re.compile(r"[a-z0-9-]+")


def related(request: Request) -> Json:
    """Return the concepts that are nearest to a term, or to a weighted list of terms."""
    uri = request.path.removeprefix("/related").rstrip("/ ")
    reply: Json = {"@id": uri, "related": []}
    parts = uri.split("/", 3)  # "", c or list, language, terms
    if len(parts) < 4 or parts[1] not in ("c", "list"):
        return reply | error(404, "Ask for /related/c/LANGUAGE/TERM or /related/list/LANGUAGE/TERM,TERM@0.5.")
    weights = {_checked(uri): 1.0} if parts[1] == "c" else _parse_list(parts[2], parts[3])
    limit = request.integer("limit", RELATED_LIMIT, MAX_RELATED_LIMIT)
    prefix = request.query.get("filter", "").rstrip("/") or None
    space = request.live.current().space()
    for term, score in space.related(weights, limit, prefix) if limit else []:
        reply["related"].append({"@id": to_uri(term, space.graph.language), "weight": round(score, DECIMALS)})
    return reply | _note(space.note)


def relatedness(request: Request) -> Json:
    """Return the cosine of two terms' vectors."""
    nodes = {name: _checked(request.query.get(name, "")) for name in ("node1", "node2")}
    if not all(nodes.values()):
        return error(400, "Give the two terms as node1 and node2.")
    first, second = (node.rstrip("/") for node in nodes.values())
    space = request.live.current().space()
    value = round(space.relatedness(first, second), DECIMALS)
    return {"@id": address("/relatedness", nodes), "value": value} | _note(space.note)


def uri(request: Request) -> Json:
    """Return the URI that ConceptNet gives a text."""
    language = request.query.get("language", "").strip().lower()
    text = _checked(request.query.get("text") or request.query.get("term", ""))
    if not _LANGUAGE.fullmatch(language) or not text:
        raise Refusal(400, "Give a language code and a text, as in /uri?language=en&text=a+teddy+bear.")
    text = fold_case(unicodedata.normalize("NFKC", text)).replace("\u2019", "'")
    words = [word for word in map(_strip_punctuation, _BETWEEN_WORDS.split(text)) if word]
    if language == "en":
        kept = [word for word in words if word not in ("a", "an", "the")]
        words = list(dropwhile(lambda word: word == "to", kept)) or words
    if not words:
        raise Refusal(400, f"{text!r} has no words.")
    return {"@id": f"/c/{language}/{'_'.join(words)}"}


def _note(text: str | None) -> Json:
    return {"note": text} if text else {}


def _strip_punctuation(word: str) -> str:
    # "C#" is another concept than "C".
    marks = "".join(mark for mark in word if unicodedata.category(mark).startswith("P") and mark != "#")
    return word.strip(marks)


def _parse_list(language: str, text: str) -> dict[str, float]:
    """Map the URIs of a list such as "dog,cat@0.5" to their weights."""
    items = [item for item in text.split(",") if item.strip()]
    if not 0 < len(items) <= MAX_LIST_TERMS:
        raise Refusal(400, f"A list must have from 1 to {MAX_LIST_TERMS} terms, not {len(items)}.")
    weights: dict[str, float] = defaultdict(float)
    for item in items:
        term, has_weight, weight = item.partition("@")
        uri = _checked(f"/c/{language}/{term.strip()}")
        weights[uri] += finite_number(f"The weight of {term!r}", weight) if has_weight else 1.0
    if not all(map(math.isfinite, weights.values())):
        raise Refusal(400, "The weights are too large to add up.")
    return weights


def _checked(text: str) -> str:
    if len(text) > MAX_TERM_LENGTH:
        raise Refusal(400, f"A term has {len(text):,} characters, and the limit is {MAX_TERM_LENGTH}.")
    return text
