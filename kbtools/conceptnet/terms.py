"""How concepts and relations are spelled.

A term is a concept's name in the graph: `teddy_bear` in the graph's first language, `/c/fr/chien` in
any other, and `cat/n/wn/animal` where senses are kept.
"""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import chain, islice, product
from urllib.parse import unquote

from kbtools.text.inflection import base_forms, regular_forms, singulars
from kbtools.text.words import fold_case

SYMMETRIC_RELATIONS = frozenset(
    ["Antonym", "DistinctFrom", "EtymologicallyRelatedTo", "LocatedNear", "RelatedTo", "SimilarTo", "Synonym"]
)
RELATIONS = SYMMETRIC_RELATIONS | frozenset(
    """AtLocation CapableOf Causes CausesDesire CreatedBy DefinedAs DerivedFrom Desires Entails
    EtymologicallyDerivedFrom FormOf HasA HasContext HasFirstSubevent HasLastSubevent HasPrerequisite
    HasProperty HasSubevent InstanceOf IsA MadeOf MannerOf MotivatedByGoal NotCapableOf NotDesires
    NotHasProperty NotUsedFor ObstructedBy PartOf ReceivesAction SymbolOf UsedFor
    dbpedia/capital dbpedia/field dbpedia/genre dbpedia/genus dbpedia/influencedBy dbpedia/knownFor
    dbpedia/language dbpedia/leader dbpedia/occupation dbpedia/product""".split()  # noqa: SIM905
)

MAX_INFLECTED_FORMS = 32

# A word keeps the punctuation that changes its meaning: .net, o'clock, u.s, at&t, c++, c#.
_LEADING_DOT = r"(?<![^\s(])\.(?=[^\W\d_])"
_INNER_PUNCTUATION = r"[.&]|['\u2019](?![sS]\b)"
WORD_PATTERN = rf"(?:{_LEADING_DOT})?[^\W_]+(?:(?:{_INNER_PUNCTUATION})[^\W_]+)*(?:\+\+|[+#](?!\w))?"

_URI = re.compile(r"(?:https?://[^/]+)?/c/([^/]+)/([^/]+)(/.+?)?/?")  # language, term, sense
_SENSE = re.compile(r"/[nvars](/.*)?$")
_ARTICLES = frozenset(["a", "an", "the"])
_DROPPED_WORDS = _ARTICLES | {"to"}
_PLAIN_TERM = re.compile(r"[a-z0-9]+(?:_[a-z0-9]+)*")
_PLAIN_PHRASE = re.compile(r"[A-Za-z0-9]+(?: [A-Za-z0-9]+)+")
_ENCODED_URI = re.compile(r"(?:https?[:%].*?)?(?:/|%2f)c(?:/|%2f)", re.IGNORECASE)
_WORD = re.compile(rf"{WORD_PATTERN}(?:'s\b)?")
# Symbols that make another concept of a word, as in "A*", "$5" and "-1".
_SYMBOL = re.compile(r"[#$%*+=@^~°€£]")
_NEGATIVE = re.compile(r"(?<!\S)-\d")
_HYPHEN_IN_WORD = re.compile(r"(?<!\d)-")
_TO_ASCII_PUNCTUATION = str.maketrans("\u2010\u2011\u2013\u2019_", "---' ")


def to_term(text: str, language: str, keep_senses: bool = False) -> str:
    """Convert a phrase or a URI to a term. Only letter case, spacing and a URI's percent-encoding change."""
    if "%" in text and is_uri(text):
        text = unquote(text)
    text = "_".join(unicodedata.normalize("NFC", text).lower().split())
    if uri := _URI.fullmatch(text):
        prefix = "" if uri[1] == language else f"/c/{uri[1]}/"
        sense = uri[3] if keep_senses and uri[3] else ""
        return prefix + uri[2] + sense
    return text


def to_uri(term: str, language: str) -> str:
    """Convert a term to its ConceptNet URI. `language` is the graph's first language."""
    return term if term.startswith("/c/") else f"/c/{language}/{term}"


def term_text(term: str) -> str:
    """Spell out a term without its language or sense: "/c/fr/chat_noir/n" becomes "chat noir"."""
    uri = _URI.fullmatch(term) if term.startswith("/c/") else None
    name = uri[2] if uri else without_sense(term)
    return name.replace("_", " ")


def without_sense(term: str) -> str:
    """Strip a term's part of speech and sense: "cat/n/wn/animal" becomes "cat"."""
    if "/" not in term:
        return term
    if term.startswith("/c/"):
        return "/".join(term.split("/")[:4])
    return _SENSE.sub("", term)


def fact_spellings(text: str, language: str, keep_senses: bool = False) -> list[str]:
    """List the terms that one end of a user's fact may mean, most literal first. The last names a new concept.

    It is stricter than a look-up, because a wrong match would attach the fact to another concept.
    """
    term = to_term(text, language, keep_senses)
    first_word, _, rest = term.partition("_")
    # "vitamin A" is not "vitamin".
    if is_uri(text) or term.rpartition("_")[2] in _ARTICLES:
        return [term]
    terms = [term, *spellings(term, language, keep_senses)]
    if language == "en":  # only the last word, a noun, may change: "seed tray" is not "see tray"
        words, separators = _without_articles(*_split_words(term))
        forms = [tuple(singulars(word)) if at == len(words) else () for at, word in enumerate(words, 1)]
        terms += _substitute_forms(words, separators, forms)
    # Linking starts no phrase at an article, so it would never find "the_north_depot".
    return [*terms, rest if rest and language == "en" and first_word in _ARTICLES else term]


def is_uri(text: str) -> bool:
    """Tell whether a text begins like a concept's URI, percent-encoded or not."""
    return bool(_ENCODED_URI.match(text.strip()))


def spellings(text: str, language: str, keep_senses: bool = False) -> list[str]:
    """List the terms that a text may mean as it stands, from the most literal to the most normalised."""
    if text.isascii() and text.isalnum():
        return list(dict.fromkeys([text, text.lower()]))
    term = to_term(text, language, keep_senses)
    terms = [term, fold_case(term)] if " " in text else [text, term, fold_case(term)]
    words, separators = _split_words(term)
    terms += _join_variants(words, separators)
    if language == "en":
        words, separators = _without_articles(words, separators)
        terms += _join_variants(words, separators)
        if not term.isascii():
            terms += _join_variants([_without_accents(word) for word in words], separators)
    return list(dict.fromkeys(terms))


def base_spellings(text: str, language: str) -> list[str]:
    """List the terms that an English text may mean with words in base form: ConceptNet has "stuff_animal"."""
    if language != "en":
        return []
    words, separators = _without_articles(*_split_words(to_term(text, language)))
    return _substitute_forms(words, separators, [base_forms(word) for word in words])


def phrase_spellings(text: str, language: str) -> list[str]:
    """List the `spellings` and then the base-form terms of a phrase in running text, where most are no concept.

    Unlike `base_spellings`, it loads no lemmatiser, and takes the last word for a noun: "man wearing" is two
    concepts, not "man_wear".
    """
    if language != "en":
        return spellings(text, language)
    words = text.lower().split(" ")
    separators = ["_"] * len(words)
    if _PLAIN_PHRASE.fullmatch(text) and _DROPPED_WORDS.isdisjoint(words):  # there is nothing to normalise
        terms = _join_variants(words, separators)
    else:
        terms = spellings(text, language)
        words, separators = _without_articles(*_split_words(to_term(text, language)))
    forms = list(map(regular_forms, words))
    if forms and forms[-1]:
        forms[-1] = tuple(singulars(words[-1]))
    return terms + _substitute_forms(words, separators, forms) if any(forms) else terms


def match_terms(phrases: Iterable[str], language: str, find: Callable[[set[str]], Container[str]]) -> dict[str, str]:
    """Match many phrases to terms in two look-ups: one for their spellings, and one for their base forms.

    Args:
        phrases: Words, phrases or URIs.
        language: The graph's first language.
        find: Given a set of terms, returns those that exist.

    Returns:
        The term of each phrase that has one.
    """
    matched: dict[str, str] = {}
    for spell in (spellings, base_spellings):
        candidates = {phrase: spell(phrase, language) for phrase in phrases}
        existing = find(set(chain.from_iterable(candidates.values())))
        for phrase, terms in candidates.items():
            match = next((term for term in terms if term in existing), None)
            if match:
                matched[phrase] = match
        phrases = [phrase for phrase in candidates if phrase not in matched]
    return matched


def _substitute_forms(words: list[str], separators: list[str], forms: list[tuple[str, ...]]) -> list[str]:
    """List the terms made by replacing words with their `forms`, varying the last word first."""
    choices = product(*([word, *alternatives] for word, alternatives in zip(words, forms, strict=True)))
    changed = islice(choices, 1, MAX_INFLECTED_FORMS + 1)  # the first choice is the words as they stand
    return [term for choice in changed for term in _join_variants(choice, separators)]


def _split_words(term: str) -> tuple[list[str], list[str]]:
    """Split a term into words and the hyphen or underscore before each. Give none if a symbol would be lost."""
    if _PLAIN_TERM.fullmatch(term):
        words = term.split("_")
        return words, ["_"] * len(words)
    text = fold_case(term).translate(_TO_ASCII_PUNCTUATION)
    has_loose_symbol = _SYMBOL.search(text) and _SYMBOL.search(_WORD.sub("", text))
    if term.startswith("/c/") or _NEGATIVE.search(text) or has_loose_symbol:
        return [], []
    matches = list(_WORD.finditer(text))
    separators = ["-" if text.endswith("-", 0, match.start()) else "_" for match in matches]
    return [match[0] for match in matches], separators


def _without_articles(words: list[str], separators: list[str]) -> tuple[list[str], list[str]]:
    """Apply ConceptNet's own rule: no articles anywhere, and no "to" in front."""
    if _DROPPED_WORDS.isdisjoint(words):
        return words, separators
    kept = [index for index, word in enumerate(words) if word not in _ARTICLES]
    if len(kept) > 1 and words[kept[0]] == "to":
        del kept[0]
    if not kept:
        return words, separators
    return [words[index] for index in kept], [separators[index] for index in kept]


def _join_variants(words: Sequence[str], separators: list[str]) -> list[str]:
    """Join words as they were written, by underscores, by hyphens, and with their hyphens removed."""
    if len(words) < 2:
        return list(words)
    if "-" not in separators:
        return ["_".join(words), "-".join(words)]
    written = words[0] + "".join(separator + word for separator, word in zip(separators[1:], words[1:], strict=True))
    return [written, "_".join(words), "-".join(words), _HYPHEN_IN_WORD.sub("", written)]


def _without_accents(word: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", word) if not unicodedata.combining(letter))


def relation_name(text: str) -> str:
    """Strip the "/r/" and any stray punctuation from a relation's name."""
    text = unicodedata.normalize("NFKC", text).strip()
    return text.strip(" .,;:\"'").removeprefix("/r/").rstrip("/") or text


def relation_key(text: str) -> str:
    """Normalise a relation's name, so that "IsA", "/r/IsA", "is a", "is_a" and "IsA." compare equal."""
    return re.sub(r"[\s_-]+", "", relation_name(fold_case(text)))


def by_relation_key(names: Iterable[str]) -> dict[str, str]:
    """Index relation names by their `relation_key`."""
    return {relation_key(name): name for name in names}
