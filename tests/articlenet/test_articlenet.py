import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close

from articlenet import training
from articlenet.config import PRESETS
from articlenet.data import TITLE
from articlenet.gru import PackedGru
from articlenet.memories import MemoryBank
from articlenet.model import ArticleNet
from articlenet.pipeline import train_articlenet
from articlenet.preprocessing import HitTable, encode_articles, label_answers, read_hits
from articlenet.ranking import NONE, rank
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.example import Example
from kbtools.retrieval.knowledge_base import KnowledgeBase
from kbtools.retrieval.ranking import fitted_images
from kbtools.text.vocabulary import Vocabulary
from kbtools.training.runtime import Runtime
from kbtools.vision.content import ImageContent
from kbtools.vision.encoding import encode_questions
from kbtools.vision.store import FeatureStore
from kbtools.vision.trained_images import training_images
from kbtools.wikipedia.corpus import Sentence
from kbtools.wikipedia.retrieval import Hit

CPU = Runtime("cpu")
SENTENCES = {
    0: Sentence(0, 0, "Teddy bears are soft, unlike a bear.", "Toy", ""),
    1: Sentence(1, 1, "People race them.", "Racing car", ""),
    2: Sentence(2, 0, "Children like toys.", "Toy", ""),
}
EXAMPLES = [Example(n, "a", "Which toy?", (answer,)) for n, answer in enumerate(["teddy bear", "nothing", "race"])]
HITS = [[Hit(0, 3), Hit(1, 2), Hit(2, 1)], [], [Hit(1, 1)]]


@pytest.fixture
def prepared():
    vocabulary = Vocabulary()
    questions = encode_questions(
        [e.question for e in EXAMPLES], [ImageContent("a", tags=("child",))] * 3, vocabulary, 9, 9, True
    )
    retrieved, texts = encode_articles(questions, HitTable.of(HITS), SENTENCES, vocabulary)
    return retrieved, label_answers(retrieved, texts, EXAMPLES, vocabulary), vocabulary


def test_labels_match_stemmed_runs_of_words(prepared):
    retrieved, labels, _ = prepared
    assert retrieved.sentence_ids.tolist() == [TITLE, 0, 2, TITLE, 1, TITLE, 1]
    assert labels.contains_answer.tolist() == [False, True, False, False, False, True, True]
    assert labels.token_bits.tolist() == [0, 0b11, 0, 0, 0, 0b1, 0b10]


@pytest.mark.parametrize("preset", PRESETS)
def test_ranking_ignores_the_batch_and_an_empty_retrieval_gives_an_empty_memory(prepared, preset):
    retrieved, _, vocabulary = prepared
    torch.manual_seed(0)
    model = ArticleNet(PRESETS[preset], len(vocabulary), 16, 0).eval()
    together = rank(model, retrieved, np.arange(3), 5, CPU)
    assert (together.rows != NONE).sum(1).tolist() == [3, 0, 1]
    assert not together.memories[1].any()
    assert np.isfinite(together.memories).all()
    for question in range(3):
        alone = rank(model, retrieved, np.array([question]), 5, CPU)
        assert alone.rows[0].tolist() == together.rows[question].tolist()
        np.testing.assert_allclose(alone.word_scores[0], together.word_scores[question], atol=1e-5)


def test_the_packed_gru_matches_torchs_in_values_and_gradients():
    gru = PackedGru(3, 5)
    words, rows = torch.randn(6, 3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    token_row = pack_sequence([torch.full([length], row) for row, length in enumerate((4, 2, 2, 1))])
    token_word = torch.tensor([0, 5, 0, 1, 2, 2, 0, 3, 5])
    ours = gru.forward_packed(words, token_word, rows, token_row.data, token_row.batch_sizes)
    theirs = gru(token_row._replace(data=words[token_word] + rows[token_row.data]))[0].data
    assert_close(ours, theirs)
    inputs = [words, rows, *gru.parameters()]
    assert_close(*(torch.autograd.grad(each.square().sum(), inputs) for each in (ours, theirs)))


def test_it_learns_to_find_answers_and_reports_beside_the_retriever(trained):
    metrics = trained.require("articlenet", "demo").metrics
    assert metrics["accuracy"] > 50
    assert metrics["sentence_recall"]["1"] >= metrics["retriever_recall"]["1"]
    assert metrics["sentence_recall"]["20"] <= metrics["ceiling"]
    assert list(metrics["word_recall"]) == ["1", "5", "10", "20"]


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "epochs": 1}, {"folds": 2, "epochs": 1, "refit": True}])
def test_a_new_question_gets_the_memories_that_it_would_have_had_frozen(trained, options):
    if options:
        train_articlenet(trained, **options)
    bank, store = MemoryBank(trained.require("articlenet", "demo"), CPU), FeatureStore.open(trained, "demo")
    examples = Dataset.open(trained).examples("test")[:4]
    asked = [e.question for e in examples], [store[e.image] for e in examples]
    frozen, fresh = bank.for_questions(*asked, stored=True), bank.for_questions(*asked, stored=False)
    assert frozen.sentences.tolist() == fresh.sentences.tolist()
    np.testing.assert_allclose(frozen.vectors, fresh.vectors, atol=2e-3)
    assert not bank.compute(["Qwerty?"], [ImageContent("blank")]).mask.any()


def test_with_folds_no_question_is_read_by_a_model_that_saw_its_image(trained, monkeypatch):
    seen, frozen = {}, []
    train, merge, ranked = training.ArticleNetTrainer.train, training.Ranking.merge, training.ArticleNetTrainer.rank

    def record_training(self, questions, *arguments, **options):
        result, model = train(self, questions, *arguments, **options)
        seen[model] = {self.examples[question].image for question in questions}
        return result, model

    def record_ranking(self, model, questions):
        ranking = ranked(self, model, questions)
        seen[id(ranking)] = ranking, model, {self.examples[question].image for question in questions}
        return ranking

    monkeypatch.setattr(training.ArticleNetTrainer, "train", record_training)
    monkeypatch.setattr(training.ArticleNetTrainer, "rank", record_ranking)
    monkeypatch.setattr(training.Ranking, "merge", lambda parts: frozen.extend(parts) or merge(parts))
    train_articlenet(trained, folds=3, epochs=1)
    assert len(frozen) == 4
    for _, ranking in frozen:
        _, model, images = seen[id(ranking)]
        assert not images & seen[model]


def test_the_test_figure_is_of_the_test_split_alone(cli, trained, write):
    examples = Dataset.open(trained).examples
    rows = [f"{e.image},{e.question},{e.answers[0]},train" for e in examples("train")]
    rows += [
        f"{e.image},{e.question},{e.answers[0]},{'test' if n < 9 else 'val'}" for n, e in enumerate(examples("test"))
    ]
    cli("import-dataset", "table", write("q.csv", "\n".join(["image,question,answer,split", *rows])), "--name", "demo")
    result = train_articlenet(trained, epochs=1)
    assert (result["split"], result["questions"]) == ("test", 9)


def test_with_no_corpus_simple_english_wikipedia_is_downloaded(cli, trained, server, monkeypatch):
    (trained.refs / "wikipedia" / "current").unlink()
    assert "kbtools build-wikipedia FILE" in cli.error("train-articlenet")
    page = "<page><title>Animal</title><revision><text>An animal may eat grass on a farm.</text></revision></page>"
    server.respond = lambda request: request.send(f"<mediawiki>{page}</mediawiki>".encode())
    monkeypatch.setenv("KBTOOLS_SIMPLE_WIKIPEDIA_URL", f"{server.url}/simple.xml")
    assert 0 < cli("train-articlenet", "--epochs", 1)["ceiling"] < 50
    assert server.requests[0].headers["User-Agent"].startswith("kbtools/")


def test_the_ranked_retriever_gives_it_the_sentences_of_retrieve(cli, trained):
    assert cli("train-articlenet", "--retriever", "ranked", "--epochs", 1)["retriever"] == "ranked"
    articlenet = trained.require("articlenet", "demo")
    retrieval = articlenet.input("retrieval")
    example = Dataset.of(retrieval).all_examples()[0]
    image = FeatureStore(retrieval.input("features"))[example.image]
    expected = KnowledgeBase.open(trained).retrieve(example.question, labels=image.names).sentences
    assert read_hits(retrieval).sentences[0, :5].tolist() == [sentence.id for sentence in expected]

    bank = MemoryBank(articlenet, Runtime("cpu"))
    assert bank.compute([example.question], [image]).sentences[0].tolist() == bank.frozen.sentences[0].tolist()
    assert training_images([articlenet]) > fitted_images()
