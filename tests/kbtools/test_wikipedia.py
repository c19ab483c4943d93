import bz2
import json
import re
from xml.sax.saxutils import escape

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from kbtools.embeddings.sentence_encoder import SentenceEncoder
from kbtools.wikipedia import cleaning, dense
from kbtools.wikipedia.corpus import Corpus
from kbtools.wikipedia.markup.wikitext import to_prose
from kbtools.wikipedia.pipeline import build_wikipedia
from kbtools.wikipedia.search import SentenceSearch

MARKUP = re.compile(r"\{\{|\}\}|\[\[|\]\]|\{\||</?ref|'''|&nbsp;|thumb\||Category:")
GIRAFFE = """{{Infobox|name={{lang|fr|Girafe}}|note={{nested|x}}}}
[[File:A.jpg|thumb|A caption with a [[link]]]]
The '''giraffe''' ({{IPA|x}}) eats [[leaf|leaves]] from [[tree]]s.<ref name="a">A {{cite|source}}.</ref> It stands
{{convert|5|m|ft}} tall.<ref name="a"/> <!-- A hidden note. -->
== Range ==
{| class="wikitable"
| A cell of text. {{flag|x|}}
|}
* An item in a list.
It lives in <span>Africa</span>&nbsp;[http://example.org today].
== References ==
This is back matter.
[[Category:Mammals]]"""
GIRAFFE_PROSE = ["The giraffe eats leaves from trees.", "It stands 5 m tall.", "It lives in Africa today."]


def page(title, text, namespace=0, extra=""):
    revision = f"<revision><id>7</id><text>{escape(text)}</text></revision>"
    return f"<page><title>{title}</title><ns>{namespace}</ns>{extra}{revision}</page>\n"


XML = [
    '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/">\n',
    "<siteinfo><base>https://simple.wikipedia.org/wiki/Main_Page</base></siteinfo>\n",
    page("Camelopard", "#REDIRECT [[Giraffe]]", extra='<redirect title="Giraffe"/>'),
    page("Giraffe", GIRAFFE),
    page("Tall one", "#redirect [[camelopard#Range]]"),
    page("Bat", "A bat is one of these things.\n{{Disambiguation}}"),
    page("Talk:Giraffe", "This page is for talking.", namespace=1),
    page("Zebra", "Zebras eat grass all day. No two have the same stripes."),
    "</mediawiki>\n",
]


def texts(workspace):
    corpus = Corpus(workspace.require("wikipedia"))
    return [sentence.text for sentence in corpus.sentences(range(corpus.sentence_count)).values()]


@given(
    st.lists(
        st.sampled_from(
            [
                "{{",
                "}}",
                "[[",
                "]]",
                "{|",
                "|}",
                "<ref>",
                "</ref>",
                "<!--",
                "-->",
                "|",
                "\n",
                "'''",
                "File:",
                "Some words here. ",
            ]
        )
    )
)
def test_no_mix_of_markup_leaves_brackets_in_a_sentence(pieces):
    assert not re.search(r"\{\{|\}\}|\[\[|\]\]|</?ref", to_prose("".join(pieces)))


@pytest.mark.parametrize("packing", ["plain", "bz2", "multistream", "workers"])
def test_an_xml_dump_gives_prose_links_and_aliases(workspace, write, monkeypatch, packing):
    parts = [part.encode() for part in XML]
    content = {"bz2": bz2.compress(b"".join(parts)), "multistream": b"".join(map(bz2.compress, parts))}.get(packing)
    if packing == "workers":
        monkeypatch.setattr(cleaning, "BATCH_CHARACTERS", 1)
        monkeypatch.setattr(cleaning, "BATCHES_BEFORE_WORKERS", 1)
    result = build_wikipedia(
        workspace, write("d.xml.bz2", content) if content else write("d.xml", b"".join(parts)), workers=2
    )
    assert (result["articles"], result["redirects"], result["skipped"]) == (2, 2, 1)
    assert result["dropped"] == {"list_items": 1, "disambiguation_pages": 1, "pages_in_other_namespaces": 1}
    assert texts(workspace) == [*GIRAFFE_PROSE, "Zebras eat grass all day.", "No two have the same stripes."]
    search = SentenceSearch.open(workspace)
    assert search.corpus.find_article("tall_one") == search.corpus.find_article("giraffe") == 0
    assert search.search("leaves")[0].url == "https://simple.wikipedia.org/wiki/Giraffe"


@pytest.mark.parametrize(
    "content",
    [
        '{"title": "R&B", "text": "R&B\\n\\nIt is a kind of music.\\nHistory\\nIt is old now."}\n\n',
        '<doc id="1" url="https://x.org/1" title="R&amp;B">\nR&amp;B\n\n'
        "It is a kind of music.\nHistory.\nIt is old now.\n</doc>\n",
    ],
)
def test_json_lines_and_wikiextractor_folders(cli, write, content):
    cli("build-wikipedia", write("extracted/AA/wiki_00", content).parent.parent)
    assert texts(cli.workspace) == ["It is a kind of music.", "It is old now."]
    assert cli("wiki", "search", "music")["sentences"][0]["title"] == "R&B"


def test_a_truncated_or_wrong_file_leaves_the_old_corpus(cli, write):
    whole = "".join(XML).encode()
    cli("build-wikipedia", write("whole.xml", whole))
    before = texts(cli.workspace)
    cases = {
        write("a.xml.bz2", bz2.compress(whole)[:-20]): "truncated",
        write("b.xml.bz2", bz2.compress("".join(XML[:4]).encode())): "truncated",
        write("c.jsonl", '{"title": "A", "text": "It is fine."}\n{"title": "B", "te'): "line 2",
        write("d.txt", '<doc id="1" title="A">\nIt never ends here.\n'): "truncated",
        write("e.csv", "title,text\n"): "Expected a MediaWiki XML dump",
        write("f.xml", "<mediawiki></mediawiki>"): "no article",
    }
    for path, message in cases.items():
        assert message in cli.error("build-wikipedia", path)
    assert texts(cli.workspace) == before


def test_operators_in_a_question_stay_text(cli, write):
    cli("build-wikipedia", write("d.xml", "".join(XML)))
    for question in ('What is "grass', "title:grass", "-grass AND (NOT", "grass~2^ [a TO b]* \\"):
        assert cli("wiki", "search", question)["sentences"][0]["text"] == "Zebras eat grass all day."
    assert cli("wiki", "search", "?! the")["sentences"] == []


def test_the_papers_method_takes_five_sentences_of_each_top_article(workspace, write):
    sentences = [
        "One is here.",
        "Two is here.",
        "Three is here.",
        "A kite, a kite, a kite.",
        "Kites need wind.",
        "A kite is flat.",
        "Seven is here.",
    ]
    articles = [
        {"title": "Kite", "text": " ".join(sentences)},
        {"title": "Wind", "text": "It is moving air."},
        {"title": "Sail", "text": "A sail is no kite."},
    ]
    build_wikipedia(workspace, write("a.jsonl", "\n".join(map(json.dumps, articles))))
    found = SentenceSearch.open(workspace, "paper").search("Is there wind?", 20, labels=["kite"])
    assert [each.text for each in found if each.title == "Kite"] == [sentences[n] for n in (4, 3, 5, 0, 1)]
    assert {each.title for each in found} == {"Kite", "Wind"}


@pytest.fixture
def tiny_sentence_encoder(tmp_path):
    """A random one-layer BERT: texts that share words still come out close."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(re.findall(r"\w+", "".join(XML).lower())))]
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(words), hidden_size=64, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(tmp_path / "encoder")
    transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(tmp_path / "encoder")
    return tmp_path / "encoder"


def test_the_dense_index_is_built_on_request_and_resumes(cli, write, tiny_sentence_encoder, monkeypatch):
    path, encoded, encode = write("d.xml", "".join(XML)), [], SentenceEncoder.encode
    cli("build-wikipedia", path)
    assert "--dense" in cli.error("wiki", "search", "grass", "--retriever", "dense")

    def stop_once(self, texts):
        encoded.append(len(texts))
        if len(encoded) == 2:
            raise KeyboardInterrupt
        return encode(self, texts)

    monkeypatch.setattr(dense, "SHARD_SENTENCES", 2)
    monkeypatch.setattr(SentenceEncoder, "encode", stop_once)
    assert cli.invoke("build-wikipedia", path, "--encoder", tiny_sentence_encoder).exit_code == 130
    assert cli("build-wikipedia", path, "--encoder", tiny_sentence_encoder)["dense"]["vectors"] == 5
    assert encoded == [2, 2, 2, 1]
    for retriever in ("dense", "fusion"):
        found = cli("wiki", "search", "Zebra: Zebras eat grass all day.", "--retriever", retriever)["sentences"]
        assert (len(found), found[0]["text"]) == (5, "Zebras eat grass all day.")


def test_the_real_dump_is_clean_and_its_redirects_resolve(workspace, real_data):
    result = build_wikipedia(workspace, real_data / "wikipedia" / "enwiki-pages-articles-sample.xml.bz2")
    pages = result["articles"] + result["redirects"] + sum(n for why, n in result["dropped"].items() if "pages" in why)
    assert pages == 206
    assert result["sentences"] > 17_000
    assert any("10^18 uranium atoms" in text for text in texts(workspace))
    assert [text for text in texts(workspace) if MARKUP.search(text)] == []
    corpus = Corpus(workspace.require("wikipedia"))
    assert corpus.article(corpus.find_article("AynRand"))[0].title == "Ayn Rand"


def test_a_cirrus_dump_gives_aliases_and_no_references(cli, write):
    pages = [
        {
            "namespace": 0,
            "title": "Cat",
            "text": "It purrs a lot. Roe, Ann (1990). All about cats.",
            "source_text": "It purrs a lot.<ref>Roe, Ann (1990). All about cats.</ref>",
            "redirect": [{"namespace": 0, "title": "Kitty"}, {"namespace": 4, "title": "Mascot"}],
        },
        {"namespace": 0, "title": "Dog", "text": "It barks a lot. ^ Roe, Ann (1991). All about dogs."},
        {"namespace": 1, "title": "Cat", "text": "This page is for talking."},
        {"namespace": 0, "title": "Hund", "text": "Er bellt sehr viel.", "language": "de"},
    ]
    lines = [json.dumps(line) for page in pages for line in ({"index": {"_id": "1"}}, page)]
    result = cli("build-wikipedia", write("cirrus.json", "\n".join(lines)))
    assert texts(cli.workspace) == ["It purrs a lot.", "It barks a lot."]
    assert result["dropped"] == {"pages_in_other_namespaces": 1, "pages_in_other_languages": 1}
    corpus = Corpus(cli.workspace.require("wikipedia"))
    assert (corpus.find_article("Kitty"), corpus.find_article("Mascot")) == (0, None)


def test_an_export_folder_is_read_without_its_side_files(cli, write):
    folder = write("export/enwiki-p1p9.xml", "".join(XML)).parent
    for name in ("SHA256SUMS", "_SUCCESS", "enwiki-md5sums.txt", "dumpstatus.json", "enwiki-multistream-index.txt"):
        write(f"export/{name}", "0123abcd  enwiki-p1p9.xml\n")
    assert cli("build-wikipedia", folder)["sentences"] == 5
    write("export/more-articles.csv", "title,text\n")
    assert "more-articles.csv" in cli.error("build-wikipedia", folder)


@pytest.mark.parametrize(
    "opening",
    ['<mediawiki xml:lang="de">', "<mediawiki><siteinfo><base>https://de.wikipedia.org/wiki/A</base></siteinfo>"],
)
def test_a_dump_in_another_language_is_refused(cli, write, opening):
    dump = write("de.xml", opening + page("Birne", "Die Birne ist ein Kernobst.") + "</mediawiki>")
    assert 'is not in English: its language is "de"' in cli.error("build-wikipedia", dump)


def test_every_page_and_sentence_of_plain_text_is_kept_or_counted(cli, write):
    articles = {"Tarn": "Tarn () is a lake. It has a depth of .\nHistory", "Bat": "Bat may refer to:", "Stub": ""}
    lines = [json.dumps({"title": title, "text": text}) for title, text in articles.items()]
    result = cli("build-wikipedia", write("a.jsonl", "\n".join(lines)))
    assert texts(cli.workspace) == ["Tarn is a lake."]
    assert result["skipped"] == 2
    assert result["dropped"] == {"sentences_with_holes": 1, "fragments": 1, "disambiguation_pages": 1, "empty_pages": 1}


def test_a_users_own_index_and_namespace_columns_lose_no_article(cli, write):
    whole = json.dumps({"index": 0, "namespace": "main", "title": "A", "text": "It purrs a lot."})
    assert cli("build-wikipedia", write("own.jsonl", whole))["articles"] == 1
    assert "line 2" in cli.error("build-wikipedia", write("cut.jsonl", whole + '\n{"index": 1, "title": "B"}'))
