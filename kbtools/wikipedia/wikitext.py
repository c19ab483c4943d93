"""Wikitext to prose.

mwparserfromhell reads the markup that has text worth keeping. It builds an object for every token, so
what never reaches a sentence (most of a page's markup) and the plainest links are dealt with first.
"""

import html
import re

import mwparserfromhell
from mwparserfromhell.nodes import ExternalLink, HTMLEntity, Node, Tag, Template, Text, Wikilink

_HIDDEN_TAGS = "ref|references|math|chem|ce|gallery|timeline|imagemap|score|syntaxhighlight|source|pre|graph"
_HIDDEN_START = re.compile(rf"<(?:!--|({_HIDDEN_TAGS}|includeonly|mapframe|hiero)\b[^<>]*>)", re.IGNORECASE)
_BRACKET = re.compile(r"\{\{|\}\}|\{\||\|\}(?!\})|<table\b|</table\s*>")
_DISAMBIGUATION = re.compile(
    r"\{\{\s*(?:[\w -]{0,40}disambiguation(?: cleanup)?|disambig|disamb|dab|geodis|hndis|numberdis)\s*[|}]",
    re.IGNORECASE,
)
BACK_MATTER = re.compile(
    r"\n==\s*(?:see also|references|external links|further reading|other websites|related pages)\s*==", re.IGNORECASE
)
_INLINE_TEMPLATE = re.compile(r"\{\{\s*(?:as of|convert|cvt|lang|nowrap|transl)\s*\|[^{}]*\}\}", re.IGNORECASE)
_PLAIN_LINK = re.compile(r"\[\[(?:[^\[\]|:\n]*\|)?([^\[\]|:\n]*)\]\]")
_NOT_PROSE = re.compile(r"\n(?:[=*#:;|!]|----|\[\[Category:).*")
_MEDIA_START = re.compile(r"\[\[\s*(?:file|image)\s*:", re.IGNORECASE)
_LINK_BRACKET = re.compile(r"\[\[|\]\](?:\](?!\]))?")
_EMPHASIS = re.compile(r"''+|__[A-Z]+__")
_LEFTOVER_MARKUP = re.compile(r"\[\[|\]\]|\{\{|\}\}|</?[a-z]+[ />]")
# What is left of brackets and punctuation when a template inside them has gone.
_HOLES = [
    (re.compile(r"\([ ,;:]+"), "("),
    (re.compile(r" [ ]*(?:\(\)|(?=[,;.)](?:\W|$)))"), ""),
    (re.compile(r"[,;](?=[,;)])"), ""),
]
_RANGE_WORDS = ("to", "-", "\u2013", "and", "or", "by", "x")


def is_disambiguation(wikitext: str) -> bool:
    return "__DISAMBIG__" in wikitext or _DISAMBIGUATION.search(wikitext) is not None


def to_prose(wikitext: str) -> str:
    """The paragraphs, one a line, without templates, tables, references, lists, captions or headings."""
    text = BACK_MATTER.split(wikitext, maxsplit=1)[0]
    text = _without_media(_without_templates_and_tables(_without_hidden_tags(text)))
    text = _EMPHASIS.sub("", _PLAIN_LINK.sub(lambda link: link[1], _NOT_PROSE.sub("\n", f"\n{text}")))
    # A single line break does not end a paragraph in wikitext.
    paragraphs = (paragraph.replace("\n", " ") for paragraph in text.split("\n\n"))
    return "\n".join(filter(None, map(_paragraph, paragraphs)))


def _paragraph(text: str) -> str:
    if "[" in text or "<" in text:
        text = _text_of(mwparserfromhell.parse(text, skip_style_tags=True).nodes)
    # Unbalanced markup stays as it was typed. Those sentences are not prose.
    if _LEFTOVER_MARKUP.search(text):
        text = " ".join(part for part in re.split(r"(?<=\.) ", text) if not _LEFTOVER_MARKUP.search(part))
    text = " ".join(html.unescape(text).split())
    for hole, filling in _HOLES:
        text = hole.sub(filling, text)
    return text


def _text_of(nodes: list[Node]) -> str:
    return "".join(map(_node_text, nodes))


def _node_text(node: Node) -> str:
    if isinstance(node, Text | HTMLEntity):
        return str(node)
    if isinstance(node, Wikilink):
        if re.match(r"(?i:category|media)\s*:|[a-z]{2,3}(-[a-z]+)*:|simple:", str(node.title)) and not node.text:
            return ""
        return "" if str(node.title).lower().startswith("category:") else _text_of((node.text or node.title).nodes)
    if isinstance(node, ExternalLink):
        return _text_of(node.title.nodes) if node.title else "" if node.brackets else str(node.url)
    if isinstance(node, Tag):
        return _text_of(node.contents.nodes) if node.contents else " " * (str(node.tag).lower() == "br")
    return ""


def _without_hidden_tags(text: str) -> str:
    pieces, at, unclosed = [], 0, set()
    while start := _HIDDEN_START.search(text, at):
        pieces.append(text[at : start.start()])
        at = start.end()
        closer = rf"(?i)</{start[1].lower()}\s*>" if start[1] else "-->"
        if start[0].endswith("/>") or closer in unclosed:
            continue
        if end := re.compile(closer).search(text, at):
            at = end.end()
        else:
            unclosed.add(closer)  # searching again for each later opening would take quadratic time
    return "".join(pieces) + text[at:]


def _without_templates_and_tables(text: str) -> str:
    pieces, at = [], 0
    open_brackets: list[str] = []
    for bracket in _BRACKET.finditer(text):
        mark = bracket[0]
        if mark in ("{{", "{|", "<table"):
            if not open_brackets:
                pieces.append(text[at : bracket.start()])
                at = bracket.start()
                if inline := _INLINE_TEMPLATE.match(text, at):
                    pieces.append(_inline_text(inline[0]))
            open_brackets.append(mark)
        elif open_brackets and (mark == "}}") == (open_brackets[-1] == "{{"):
            open_brackets.pop()
            at = at if open_brackets else bracket.end()
    # After a bracket that never closes, nothing can be told from markup.
    return "".join(pieces) + ("" if open_brackets else text[at:])


def _inline_text(wikitext: str) -> str:
    """A few templates stand for words of the sentence: without them, "It is 5 km long" loses its point."""
    template = mwparserfromhell.parse(wikitext, skip_style_tags=True).nodes[0]
    if not isinstance(template, Template):
        return ""
    values = [str(parameter.value).strip() for parameter in template.params if not parameter.showkey]
    name = str(template.name).strip().lower()
    if name == "as of":
        return f"{'as' if template.has('lc') else 'As'} of {''.join(values[:1])}"
    if name not in ("convert", "cvt"):
        return "".join(values[-1:])
    has_second_number = len(values) > 3 and (values[1] in _RANGE_WORDS or values[2].isdecimal())
    return " ".join(values[: 4 if has_second_number else 2])


def _without_media(text: str) -> str:
    pieces, at = [], 0
    while start := _MEDIA_START.search(text, at):
        pieces.append(text[at : start.start()])
        paragraph_end = text.find("\n\n", start.end())
        at = paragraph_end if paragraph_end >= 0 else len(text)
        depth = 0
        for bracket in _LINK_BRACKET.finditer(text, start.start(), at):
            depth += 1 if bracket[0] == "[[" else -1
            if not depth:
                at = bracket.end()
                break
    return "".join(pieces) + text[at:]
