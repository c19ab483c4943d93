"""Guess the base forms of English words, for the caller to check against a real vocabulary.

The suffix rules stay beside the lemmatiser for two measured reasons:

- Its dictionary lacks new words ("iphones") and takes some verb forms for nouns ("feeding"). Of 1,168 words in
  OK-VQA's training set that have a FormOf edge in a ConceptNet sample, it alone finds the base form of 963 (5 wrong),
  the rules alone 933 (30 wrong), and the two together 1,026 (7 wrong). So `base_forms` uses both.
- A stored run must give a new word the vector that it would have had in training, so `Lexicon` uses the rules alone,
  and they must not change. The lemmatiser in their place would link 112 of the 4,514 words of OK-VQA's training
  questions differently, and only 3 more in all.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

MIN_PART_LENGTH = 3
MAX_COMPOUND_LENGTH = 20

_IRREGULAR_PLURALS = {
    "children": "child", "feet": "foot", "geese": "goose", "men": "man", "mice": "mouse",
    "oxen": "ox", "people": "person", "teeth": "tooth", "women": "woman",
}  # fmt: skip
_PLURALS_IN_VES = {
    "calves": "calf", "elves": "elf", "halves": "half", "hooves": "hoof", "knives": "knife", "leaves": "leaf",
    "loaves": "loaf", "scarves": "scarf", "shelves": "shelf", "thieves": "thief", "wives": "wife", "wolves": "wolf",
}  # fmt: skip
_PLURAL_RULES = [
    (re.compile(r"(?<=..[^s])s$"), ""),
    (re.compile(r"(?<=..)ies$"), "y"),
    (re.compile(r"(?<=..)(s|x|z|ch|sh|o)es$"), r"\1"),
    (re.compile(r"(?<=..)ves$"), "f"),
    (re.compile(r"(?<=..)ves$"), "fe"),
]
_VERB_RULES = [
    (re.compile(r"(?<=..)(ing|ed)$"), "e"),
    (re.compile(r"(?<=...)(ing|ed)$"), ""),
    (re.compile(r"(?<=..)([^aeiou])\1(ing|ed)$"), r"\1"),
    (re.compile(r"(?<=..)ied$"), "y"),
]
# Where the lemmatiser picks a verb ("ski", "leave") over a far commoner noun.
_PREFERRED_LEMMAS = {"skies": "sky", "leaves": "leaf"}


def irregular_singular(word: str) -> str:
    """Return the singular of a common plural that a stemmer cannot join to it, and any other word as it is."""
    return _IRREGULAR_PLURALS.get(word) or _PLURALS_IN_VES.get(word, word)


@lru_cache(maxsize=1 << 16)
def regular_forms(word: str) -> tuple[str, ...]:
    """Guess a lower-case word's singular or infinitive, by suffix rules alone."""
    return (*singulars(word), *infinitives(word))


@lru_cache(maxsize=1 << 16)
def lemma(word: str) -> str:
    """Return a lower-case word's base form by the lemmatiser, or the word itself if that knows none."""
    import simplemma  # its dictionary takes a moment to load, which most commands never need

    return _PREFERRED_LEMMAS.get(word) or simplemma.lemmatize(word, lang="en").lower()


@lru_cache(maxsize=1 << 16)
def base_forms(word: str) -> tuple[str, ...]:
    """Guess a lower-case word's base forms, likeliest first: the lemmatiser's, then those of the suffix rules."""
    return tuple(form for form in dict.fromkeys([lemma(word), *regular_forms(word)]) if form != word)


def singulars(word: str) -> Iterator[str]:
    """Guess a noun's singular, likeliest first."""
    if word in _IRREGULAR_PLURALS:
        yield _IRREGULAR_PLURALS[word]
    yield from _apply_rules(word, _PLURAL_RULES)


def infinitives(word: str) -> Iterator[str]:
    """Guess the infinitive of a form in -ing or -ed, likeliest first."""
    return _apply_rules(word, _VERB_RULES)


def compound_splits(word: str) -> list[tuple[str, str]]:
    """List the ways to cut a word in two, such as "firetruck" into "fire" and "truck"."""
    if not word.isalpha() or len(word) > MAX_COMPOUND_LENGTH:
        return []
    return [(word[:cut], word[cut:]) for cut in range(MIN_PART_LENGTH, len(word) - MIN_PART_LENGTH + 1)]


def _apply_rules(word: str, rules: list[tuple[re.Pattern[str], str]]) -> Iterator[str]:
    return (ending.sub(replacement, word) for ending, replacement in rules if ending.search(word))
