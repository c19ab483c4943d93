"""Find the graph's concepts in running text."""

import re
from typing import NamedTuple

from kbtools.conceptnet.graph import Graph
from kbtools.conceptnet.terms import spellings
from kbtools.text import STOP_WORDS

LONGEST_PHRASE = 4
_WORD = re.compile(r"[^\W_]+(?:['\u2019.](?!s\b)[^\W_]+)*")


class Mention(NamedTuple):
    """`text[start:end]` names the concept `term`."""

    term: str
    start: int
    end: int


def link(graph: Graph, text: str) -> list[Mention]:
    """The longest phrases that are concepts, left to right. None starts or ends with a stop word."""
    words = list(_WORD.finditer(text))
    phrases = [_phrases_from(text, words[at : at + LONGEST_PHRASE], graph.language) for at in range(len(words))]
    known = graph.find({phrase.term for candidates in phrases for phrase in candidates})
    mentions: list[Mention] = []
    for candidates in phrases:
        mention = next((phrase for phrase in candidates if phrase.term in known), None)
        if mention and (not mentions or mention.start >= mentions[-1].end):
            mentions.append(mention)
    return mentions


def _phrases_from(text: str, words: list[re.Match[str]], language: str) -> list[Mention]:
    """Every reading of the phrases that begin at the first word, longest first."""
    stop_words = STOP_WORDS if language == "en" else frozenset()
    start = words[0].start()
    phrases: list[Mention] = []
    for at, word in enumerate(words):
        if at and text[words[at - 1].end() : word.start()].strip() not in ("", "-", "_"):
            break
        if word[0].lower() not in stop_words:
            terms = spellings(text[start : word.end()], language)
            phrases[:0] = [Mention(term, start, word.end()) for term in terms]
        elif not at:
            break
    return phrases
