"""Stream articles from files: MediaWiki XML, JSON lines, and WikiExtractor's output."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import msgspec

from kbtools.errors import BadInput
from kbtools.files.streams import open_bytes, read_json_lines, read_lines, read_start, require_file
from kbtools.wikipedia.articles import ENGLISH_WIKIPEDIA, Article, Redirect, article_url

FORMATS = 'a MediaWiki XML dump, WikiExtractor output, or JSON lines of {"title": …, "text": …}'
MAX_PAGE_BYTES = 32 << 20  # Wikipedia allows 2 MB
_READING = "Reading articles"


class _JsonArticle(msgspec.Struct):
    title: str = ""
    text: str | None = None
    namespace: int | str = 0  # a Cirrus search dump has this, and an "index" line before each page
    index: object = None
    url: str | None = None
    revid: int | str | None = None


def dump_files(path: Path) -> list[Path]:
    """One file, or all those under a folder such as WikiExtractor writes."""
    if not path.is_dir():
        return [require_file(path)]
    found = [file for file in sorted(path.rglob("[!.]*")) if file.is_file() and file.stat().st_size]
    if not found:
        raise BadInput(f"{path} holds no files. Expected {FORMATS}.")
    return found


def read_dump(path: Path) -> Iterator[Article | Redirect]:
    start = read_start(path)
    if start.startswith(b"{"):
        return _json_lines(path)
    if start.startswith(b"<doc "):
        return _extractor_documents(path)
    if b"<mediawiki" in start:
        return _xml_pages(path)
    raise BadInput(f"{path}, line 1: not a format that holds articles. Expected {FORMATS}.")


def _plain_article(title: str, text: str, url: str | None, revision: object = None) -> Article:
    first_line, _, rest = text.lstrip().partition("\n")
    # An empty url says that the text has no page to link to.
    link = url if url is not None and re.match(r"https?://|$", url) else article_url(title)
    body = rest if first_line.strip() == title else text  # WikiExtractor repeats the title
    return Article(title, body, link, int(str(revision)) if re.fullmatch(r"\d{1,18}", str(revision)) else None)


def _json_lines(path: Path) -> Iterator[Article]:
    line = '{"title": …, "text": …}'
    for number, record in read_json_lines(path, _JsonArticle, line, _READING):
        if record.text is not None and record.title:
            if isinstance(record.namespace, str) or record.namespace == 0:  # only Cirrus numbers them
                yield _plain_article(record.title, record.text, record.url, record.revid)
        elif not isinstance(record.index, dict):  # a table saved with its row numbers has an index too
            raise BadInput(f'{path}, line {number}: "title" or "text" is missing. Each line must be {line}.')


def _extractor_documents(path: Path) -> Iterator[Article]:
    opened_at, attributes = 0, {}
    lines: list[str] = []
    for number, line in read_lines(path, _READING):
        if line.startswith("<doc ") and not opened_at:
            pairs = re.findall(r'(\w+)="(.*?)"(?= \w+="|>\s*$)', line)
            opened_at, attributes, lines = number, {name: html.unescape(value) for name, value in pairs}, []
        elif line.startswith("</doc>") and "title" in attributes:
            yield _plain_article(attributes["title"], html.unescape("".join(lines)), attributes.get("url"))
            opened_at, attributes = 0, {}
        elif line.startswith(("<doc ", "</doc>")) or (not opened_at and line.strip()):
            raise BadInput(f'{path}, line {number}: expected <doc title="…"> … </doc>. Run WikiExtractor again.')
        else:
            lines.append(line)
    if opened_at:
        raise BadInput(f"{path} is truncated: the <doc> on line {opened_at} never ends. Run WikiExtractor again.")


class _PageAtATime:
    """The parser holds a page until it ends, so one that never does must be refused."""

    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self.stream, self.path, self.unfinished = stream, path, 0

    def read(self, size: int = 1 << 14) -> bytes:
        self.unfinished += size
        if self.unfinished > MAX_PAGE_BYTES:
            limit = f"the limit of {MAX_PAGE_BYTES >> 20} MB"
            raise BadInput(f"{self.path} has a page past {limit}. Use a pages-articles dump, which has no history.")
        return self.stream.read(size)


def _xml_pages(path: Path) -> Iterator[Article | Redirect]:
    site = ENGLISH_WIKIPEDIA
    with open_bytes(path, _READING) as stream:
        try:
            source = _PageAtATime(stream, path)
            events = ElementTree.iterparse(source, ("start", "end"))
            _, root = next(events)
            for event, element in events:
                name = element.tag.rpartition("}")[2] if event == "end" else None
                if name == "base" and (element.text or "").startswith(("https://", "http://")):
                    site = f"{element.text.rpartition('/')[0]}/"
                elif name == "page":
                    if page := _page(element, site):
                        yield page
                    root.clear()
                    source.unfinished = 0
        except ElementTree.ParseError as error:
            place = f"{path}, line {error.position[0]}"
            raise BadInput(f"{place}: the XML is truncated or damaged ({error.msg}). Download it again.") from None


def _page(page: ElementTree.Element, site: str) -> Article | Redirect | None:
    title, revisions = page.findtext("{*}title"), page.findall("{*}revision")
    if not title or not revisions or page.findtext("{*}ns", "0") != "0":
        return None
    text, revision = revisions[-1].findtext("{*}text") or "", revisions[-1].findtext("{*}id") or ""
    if (redirect := page.find("{*}redirect")) is not None and redirect.get("title"):
        return Redirect(title, redirect.attrib["title"])
    if target := re.match(r"\s*#redirect\s*:?\s*\[\[([^|\]]+)", text, re.IGNORECASE):
        return Redirect(title, target[1])
    return Article(title, text, article_url(title, site), int(revision) if revision.isdecimal() else None, True)
