"""Split prose into sentences."""

import re

MAX_SENTENCE_CHARACTERS = 2000

_ABBREVIATIONS = frozenset(
    """adm approx apr aug ave b brig bros c ca capt cf ch co col cmdr corp d dec dept dr ed eds est feb fig fl
    fr ft gen gov hon inc jan jr lt ltd maj messrs mr mrs ms mt nov oct op pp pres prof pt rep rev sen sep
    sept sgt sp spp sr st ste subsp var viz vol vs""".split()  # noqa: SIM905
)
# After "U.S." or "Inc.", only these words are taken to begin a new sentence.
_OPENERS = frozenset(
    """After Although As At But By During For He Her His However In It Its Many Most On She Since Some The
    Their There These They This When While""".split()  # noqa: SIM905
)
_BOUNDARY = re.compile(r"""[.!?]["'\u201d\u2019)\]]* (?=["'\u201c\u2018(]*(\w+))""")
_INITIALS = re.compile(r"[^\W\d_]|(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_HEADING = re.compile(r"=+.*=+|Section::::.*")


def split_sentences(text: str) -> list[str]:
    """A line break always ends a sentence. Headings and fragments of one or two words are left out."""
    sentences = []
    for line in text.split("\n"):
        paragraph = " ".join(line.split())
        if _HEADING.fullmatch(paragraph):
            continue
        start = 0
        for boundary in _BOUNDARY.finditer(paragraph):
            if _ends_sentence(paragraph, boundary):
                sentences.append(paragraph[start : boundary.end() - 1])
                start = boundary.end()
        sentences.append(paragraph[start:])
    return [piece for each in sentences if _is_sentence(each) for piece in _within_limit(each)]


def _ends_sentence(paragraph: str, boundary: re.Match[str]) -> bool:
    following, at = boundary[1], boundary.start()
    if following[0].islower():
        return False
    if paragraph[at] != "." or len(boundary[0]) > 2:
        return True
    word = paragraph[paragraph.rfind(" ", 0, at) + 1 : at].lstrip("(\"'")
    if word.lower() in _ABBREVIATIONS or _INITIALS.fullmatch(word):
        return following in _OPENERS and word not in ("e.g", "i.e", "v", "vs")
    return not (word in ("No", "no", "Nos") and following[0].isdigit())


def _is_sentence(text: str) -> bool:
    return text.count(" ") >= (1 if text.endswith((".", "!", "?")) else 2)


def _within_limit(text: str) -> list[str]:
    if len(text) <= MAX_SENTENCE_CHARACTERS:
        return [text]
    return re.findall(rf"\S.{{0,{MAX_SENTENCE_CHARACTERS - 1}}}(?= |$)|\S{{{MAX_SENTENCE_CHARACTERS}}}", text)
