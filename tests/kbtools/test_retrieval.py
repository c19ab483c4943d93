import csv
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest

import kbtools
from articlenet.retrieval import retrieve
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.image_keys import image_key
from kbtools.datasets.pipeline import import_dataset
from kbtools.errors import BadInput, MissingArtifact
from kbtools.pipeline import build_conceptnet
from kbtools.retrieval import dataset_passages, word_index
from kbtools.retrieval.answers import AnswerIndex, AnswerMatcher
from kbtools.retrieval.knowledge_base import KnowledgeBase
from kbtools.retrieval.passage import Passage
from kbtools.retrieval.ranking import fitted_images, shipped_weights
from kbtools.retrieval.relations import verbalize
from kbtools.retrieval.word_index import WordIndex, phrase_id, write_postings, write_words
from kbtools.vision.photos import decode
from kbtools.wikipedia.pipeline import build_wikipedia
from kbtools.wikipedia.queries import Query
from kbtools.workspace.workspace import Workspace
from vqa_models.demo import SAMPLE

EAT = "What does this animal eat?"


@pytest.fixture
def knowledge(trained):
    return KnowledgeBase.open(trained)


@pytest.fixture
def graph_of(workspace, write):
    """Builds a graph without embeddings from "start,relation,end" lines, and opens the workspace."""

    def graph_of(*lines):
        table = write("facts.csv", "\n".join(["start,relation,end", *lines]))
        build_conceptnet(workspace, triples=[table], until="graph")
        return KnowledgeBase.open(workspace)

    return graph_of


@pytest.fixture
def corpus_of(workspace, write):
    """Builds a corpus from texts by title, and opens the workspace."""

    def corpus_of(texts, **options):
        lines = [json.dumps({"title": title, "text": text}) for title, text in texts.items()]
        build_wikipedia(workspace, write("articles.jsonl", "\n".join(lines)), workers=1, **options)
        return KnowledgeBase.open(workspace)

    return corpus_of


def triples(passages):
    return [(each.start, each.relation, each.end) for each in passages]


@pytest.mark.parametrize(
    ("answer", "text", "holds"),
    [
        ("surf", "They went Surfing.", True),
        ("hot dogs", "A hot-dog stand", True),
        ("cat", "A category", False),
        ("hot dog", "The dog is hot", False),
        ("?", "Is it?", False),
    ],
)
def test_an_answer_is_held_as_whole_stemmed_words_in_order(answer, text, holds):
    assert AnswerMatcher([answer]).in_text(text) == holds
    assert AnswerIndex(["quasar", answer], max_words=2).find(text) == ([1] if holds else [])


def test_an_answer_may_be_in_the_title_but_not_span_title_and_text():
    passage = Passage("sentence", 0, "Bears eat it.", title="Polar")
    assert AnswerMatcher(["polar"]).in_passage(passage)
    assert not AnswerMatcher(["polar bear"]).in_passage(passage)
    assert str(passage) == "Polar: Bears eat it."


@pytest.mark.parametrize(
    ("triple", "text"),
    [
        (("fire_hydrant", "UsedFor", "fight_fire"), "Fire hydrant is used for fight fire."),
        (("penguin", "NotCapableOf", "fly"), "Penguin cannot fly."),
        (("bus", "ServicedAt", "north_depot"), "Bus is serviced at north depot."),
        (("bus", "needs_part", "{x}/9"), "Bus needs part {x}/9."),
        (("/c/fr/chat/n", "Synonym", "cat/n/wn/animal"), "Chat means the same as cat."),
    ],
)
def test_facts_read_as_sentences(triple, text):
    assert verbalize(*triple) == text


def test_the_word_index_agrees_with_brute_force_and_keeps_a_common_words_best_passages(tmp_path, monkeypatch):
    monkeypatch.setattr(word_index, "BUILD_BATCH_SIZE", 7)
    monkeypatch.setattr(word_index, "MAX_POSTINGS", 9)
    rng = np.random.default_rng(0)
    passages = [[rng.permutation(20)[: rng.integers(4)].tolist() for _ in range(2)] for _ in range(60)]
    priors = rng.random(60)
    write_words(tmp_path, passages)
    write_postings(tmp_path, priors, phrase_fields=1)
    index = WordIndex(tmp_path)

    having = [[row for row in np.argsort(-priors) if word in chain(*passages[row])] for word in range(21)]
    assert max(map(len, having)) > 9
    assert index.counts(np.arange(21)).tolist() == [len(rows) for rows in having]
    assert [index.passages_with(word).tolist() for word in range(21)] == [rows[:9] for rows in having]
    assert index.read(np.array([41, 3])).words.tolist() == [*chain(*passages[41], *passages[3])]
    titled = next(row for row, (title, _) in enumerate(passages) if len(title) == 3)
    assert titled in index.passages_with(phrase_id(passages[titled][0]))
    ids, [sums] = index.match(np.array([4, 5, 20]), np.array([[1.0, 10.0, 100.0]]))
    expected = {row: (row in having[4][:9]) + 10 * (row in having[5][:9]) for row in having[4][:9] + having[5][:9]}
    assert dict(zip(ids, sums, strict=True)) == expected


def test_the_labels_decide_what_the_question_is_about(knowledge):
    for animal, food in (("giraffe", "leaves"), ("panda", "bamboo")):
        found = knowledge.retrieve(EAT, labels=[animal], facts=4, sentences=2)
        assert (animal, "Desires", food) in triples(found.facts)
        assert found.sentences[0].text == f"The {animal} is an animal that eats {food}."
        for passages, count in ((found.facts, 4), (found.sentences, 2)):
            scores = [each.score for each in passages]
            assert len(scores) == count
            assert 1 > scores[0] > scores[-1] > 0
            assert scores == sorted(scores, reverse=True)


def test_results_are_the_same_for_any_count_and_in_any_thread(knowledge):
    longest = knowledge.retrieve(EAT, labels="zebra, grass", facts=8, sentences=8)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda k: knowledge.retrieve(EAT, labels=["zebra", "grass"], facts=k, sentences=k), range(8))
    assert [each[:2] for each in found] == [(longest.facts[:k], longest.sentences[:k]) for k in range(8)]


def test_the_function_gives_json_with_sources(trained):
    result = retrieve(trained.root, "Where does it live?", labels="giraffe", answer="savanna", facts=1, sentences=1)
    [fact], [sentence] = result["facts"], result["sentences"]
    assert fact | {"score": 0} == {
        "text": "Giraffe can be found at savanna.",
        "start": "giraffe",
        "relation": "AtLocation",
        "end": "savanna",
        "source": "/d/demo",
        "score": 0,
    }
    assert sentence | {"score": 0} == {"title": "Giraffe", "text": "It lives on the savanna.", "url": "", "score": 0}
    assert json.loads(json.dumps(result)) == result


def test_empty_and_repeated_facts_are_left_out(graph_of):
    knowledge = graph_of(
        "dogs,FormOf,dog",
        "doggy,DerivedFrom,dog",
        "dog,RelatedTo,dogs",
        "dog,Desires,bone",
        "dogs,Desires,bones",
        "dog,NotDesires,bone",
        "dog,IsA,pet",
    )
    texts = [fact.text for fact in knowledge.retrieve("What do dogs want?").facts]
    assert sorted(texts) == ["Dog does not want bone.", "Dog is a kind of pet.", "Dog wants bone."]


def test_a_users_own_fact_is_found_among_a_hubs_many(graph_of):
    noise = [f"{vehicle},RelatedTo,thing{number}" for vehicle in ("bus", "train") for number in range(1500)]
    knowledge = graph_of(*noise, "bus,ServicedAt,the north depot", "train,ServicedAt,the river yard")
    for vehicle, place in (("bus", "north depot"), ("train", "river yard")):
        assert place in knowledge.retrieve("Where is this vehicle serviced?", labels=[vehicle]).facts[0].text


def test_a_facts_weight_dataset_and_surface_text_do_not_change_its_score(workspace, write):
    rows = [
        "start,relation,end,weight,dataset,surface_text",
        "cup,UsedFor,tea,9,/d/a,cups hold tea",
        "mug,UsedFor,tea,1,,",
    ]
    build_conceptnet(workspace, triples=[write("facts.csv", "\n".join(rows))], until="graph")
    evidence = KnowledgeBase.open(workspace).evidence("What is used for tea?", ["cup", "mug"])
    assert evidence["cup"].facts[0].score == evidence["mug"].facts[0].score


def test_lists_and_copies_of_a_sentence_do_not_come_first(corpus_of):
    knowledge = corpus_of(
        {
            "List of foods": "Otters eat fish, kelp, crabs, clams, eels, frogs, snails, worms, birds, rats and figs.",
            "Otter": "It eats fish.",
            "Otters": "It eats fish.",
            "Granite": "Granite is a rock.",
        }
    )
    found = knowledge.retrieve("What do otters eat?")
    assert [each.text[:13] for each in found.sentences] == ["It eats fish.", "Otters eat fi"]
    assert found.facts == []


def test_evidence_holds_its_answer_and_is_the_same_alone_or_in_a_batch(knowledge):
    answers = ["bamboo", "grass", "leaves", "tallest animal", "animal tallest", "quasar", "the"]
    together = knowledge.evidence(EAT, answers, labels=["giraffe"])
    for answer, evidence in together.items():
        alone = knowledge.retrieve(EAT, labels=["giraffe"], answer=answer, facts=3, sentences=3)
        assert (alone.facts, alone.sentences) == (evidence.facts, evidence.sentences)
        assert all(map(AnswerMatcher([answer]).in_passage, evidence.facts + evidence.sentences))
    supported = {answer: evidence for answer, evidence in together.items() if evidence.sentences}
    assert list(supported) == answers[:4]
    assert max(answers[:3], key=lambda answer: together[answer].sentences[0].score) == "leaves"
    assert together["leaves"].prior > together["bamboo"].prior > together["quasar"].prior == 0


def test_evidence_can_be_against_an_answer(graph_of):
    knowledge = graph_of("penguin,NotCapableOf,fly", "penguin,CapableOf,swim", "owl,CapableOf,fly")
    found = knowledge.retrieve("How does it travel?", labels=["penguin"], answer="flying")
    assert [fact.text for fact in found.facts] == ["Penguin cannot fly."]


def test_an_empty_result_says_why(workspace, graph_of):
    with pytest.raises(MissingArtifact, match=r"build_conceptnet.*build_wikipedia"):
        KnowledgeBase.open(workspace)
    graph_of("cup,UsedFor,tea", "person,Desires,use")
    for question in ("What is a quasar used for?", "???", "is it", '"\ud800 OR title:*'):
        result = retrieve(workspace, question)
        assert (result["facts"], result["sentences"]) == ([], [])
        assert "No fact matches" in result["notes"][0]
        assert "build_wikipedia" in result["notes"][1]
    assert retrieve(workspace, "cup", answer="oil", sentences=0)["notes"] == [
        "No fact that bears on the question holds 'oil'."
    ]
    with pytest.raises(MissingArtifact, match=r"build.wikipedia"):
        KnowledgeBase.open(workspace, sources="sentences")


def test_a_graph_of_only_empty_facts_gives_none(graph_of):
    assert graph_of("dogs,FormOf,dog").retrieve("dogs").facts == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"question": " "}, "question is empty"),
        ({"question": "a" * 1001}, "Shorten it"),
        ({"question": EAT, "answer": ""}, "answer is empty"),
        ({"question": EAT, "facts": -1}, "between 0 and 100"),
        ({"question": EAT, "photo": b"text"}, "not a photo"),
        ({"question": EAT, "dataset": "demo"}, "not both"),
        ({"dataset": "demo"}, "output file"),
        ({"output": "unused.jsonl", "answer": "hay"}, "one question"),
    ],
)
def test_bad_arguments_are_refused(trained, arguments, message):
    with pytest.raises(BadInput, match=message):
        retrieve(trained, **arguments)


def test_a_read_only_workspace_is_indexed_in_the_users_cache(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(Workspace, "is_writable", property(lambda self: self.root != trained.root))
    before = set(trained.root.rglob("*"))
    assert "bamboo" in retrieve(trained.root, EAT, labels="panda")["sentences"][0]["text"]
    assert set(trained.root.rglob("*")) == before


def test_a_question_without_a_photo_needs_no_torch_or_faiss(trained):
    script = (
        "import sys; from kbtools import retrieve; "
        "assert retrieve(sys.argv[1], 'giraffe', reranker='none')['sentences']; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script, trained.root], capture_output=True, text=True, check=True)
    assert not {"torch", "faiss", "scipy", "pyarrow"} & set(loaded.stdout.split())


def test_a_reranker_reorders_the_sentences(trained):
    class PrefersCalves:
        name = "calves"

        def __call__(self, query, sentences):
            assert query.labels == ("giraffe",)
            return [0 if "baby giraffe" in each.text else -50 for each in sentences]

    found = KnowledgeBase.open(trained, reranker=PrefersCalves()).retrieve(EAT, labels=["giraffe"])
    assert found.sentences[0].text == "A baby giraffe is called a calf."
    assert "eats leaves" in found.sentences[1].text


def test_a_trained_articlenet_reranks_by_default(trained, cli):
    question = "What is a baby of this animal called?"
    plain = retrieve(trained, question, labels="giraffe", reranker="none")["sentences"]
    reranked = cli("retrieve", question, "--labels", "giraffe")["sentences"]
    assert reranked[0]["text"] == "A baby giraffe is called a calf."
    assert reranked[1]["score"] < plain[1]["score"]
    assert kbtools.KnowledgeBase.open(trained).retrieve(question, labels="giraffe").to_dict()["sentences"] == reranked


def test_a_dense_index_finds_sentences_that_share_no_word(corpus_of, tiny_encoder):
    texts = {"Otter": "It eats fish."}
    assert corpus_of(texts).retrieve("zebra").sentences == []
    [sentence] = corpus_of(texts, dense=True, encoder=str(tiny_encoder)).retrieve("zebra").sentences
    assert sentence.title == "Otter"


def test_a_dataset_is_written_with_its_recall_and_resumes(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_passages, "SHARD_QUESTIONS", 10)
    original = KnowledgeBase.retrieve
    asked = []

    def stops_once(self, question, **options):
        asked.append(question)
        if len(asked) == 25:
            raise KeyboardInterrupt
        return original(self, question, **options)

    monkeypatch.setattr(KnowledgeBase, "retrieve", stops_once)
    output = tmp_path / "passages.jsonl"
    with pytest.raises(KeyboardInterrupt):
        retrieve(trained, dataset="demo", output=output)
    assert not output.exists()
    result = retrieve(trained, dataset="demo", output=output)
    assert retrieve(trained, output=output) == result

    examples = Dataset.open(trained).examples("test")
    lines = [json.loads(line) for line in output.read_text().splitlines()]
    assert [line["question_id"] for line in lines] == [example.id for example in examples]
    assert len(asked) == len(examples) + 5
    assert (result["questions"], result["labels_from"], result["questions_fitted_to"]) == (len(lines), "features", 0)
    assert (list(result["fact_recall"]), list(result["sentence_recall"])) == (["1", "5", "10"], ["1", "5"])
    first_hits = [
        AnswerMatcher(example.answers).in_text(line["facts"][0]["text"])
        for example, line in zip(examples, lines, strict=True)
    ]
    assert result["fact_recall"]["1"] == pytest.approx(100 * np.mean(first_hits), abs=0.01)
    assert min(result["fact_recall"]["10"], result["sentence_recall"]["5"]) > 90
    assert retrieve(trained, output=output, labels_from="none")["sentence_recall"]["1"] < result["sentence_recall"]["1"]


def test_a_users_own_file_is_not_overwritten(trained, write):
    output = write("notes.jsonl", "mine")
    with pytest.raises(BadInput, match="already exists"):
        retrieve(trained, output=output)
    assert output.read_text() == "mine"


def test_a_photo_is_labelled_with_the_nearest_names_and_names_are_encoded_once(knowledge, photo, write):
    model = knowledge.labeller
    assert {"savanna", "bamboo", "person"} <= set(model.names)
    cosines = model.vectors @ model.encode_photos([decode(photo(), "photo")])[0]
    found = knowledge.retrieve(EAT, photo=write("photo.jpg", photo()), labels=["my panda"])
    assert found.labels[:2] == ("my panda", model.names[(cosines + model.priors).argmax()])
    assert found == knowledge.retrieve(EAT, labels=found.labels)

    more = write("more.csv", "start,relation,end\nforklift,AtLocation,savanna")
    build_conceptnet(knowledge.workspace, triples=[SAMPLE / "facts.csv", more], until="graph")
    rebuilt = KnowledgeBase.open(knowledge.workspace).labeller
    assert "forklift" in rebuilt.names
    assert rebuilt.index.metrics["encoded"] == 1


def test_a_datasets_photos_are_labelled_without_a_graph(workspace, corpus_of, photo, write, tmp_path):
    knowledge = corpus_of({"Otter": "It eats fish."})
    for number in range(2):
        write(f"photos/{number}.jpg", photo(number))
    table = write("questions.csv", "image,question,answers,split\n0.jpg,Otter food?,fish,test\n1.jpg,Otter?,hay,test")
    import_dataset(workspace, "table", table, images=tmp_path / "photos")
    result = retrieve(workspace, output=tmp_path / "out.jsonl")
    assert (result["labels_from"], result["fact_recall"], result["sentence_recall"]) == (
        "photos",
        {},
        {"1": 50, "5": 50},
    )
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [tuple(line["labels"]) for line in lines] == [knowledge.label(photo(number)) for number in range(2)]


def test_every_shipped_weight_has_its_feature(knowledge):
    search = knowledge.search(Query(EAT, ("giraffe",)))
    features = {kind: search.candidates(kind).features for kind in ("fact", "sentence")}
    features["answer"] = search.answer_features()[1]
    assert all(set(shipped_weights()[name]) == set(each) for name, each in features.items())


def test_the_shipped_weights_saw_no_test_image(real_data, workspace):
    import_dataset(workspace, "okvqa", real_data / "okvqa" / "official")
    test_images = {example.image for example in Dataset.open(workspace).examples("test")}
    with (real_data / "fvqa" / "questions.csv").open(encoding="utf-8") as file:
        test_images |= {image_key(row["image"]) for row in csv.DictReader(file) if row["split"] == "test"}
    assert len(fitted_images()) > 1000
    assert not fitted_images() & {f"coco:{image}" for image in test_images}


@pytest.mark.parametrize(("plural", "term"), [("geese", "goose"), ("knives", "knife"), ("child", "children")])
def test_an_irregular_plural_finds_its_singular_and_the_reverse(cli, write, plural, term):
    rows = ["goose,Desires,grass", "knife,UsedFor,cutting", "children,Desires,toy", "cow,Desires,hay"]
    cli(
        "build-conceptnet",
        "--until",
        "graph",
        "--triples",
        write("facts.csv", "\n".join(["start,relation,end", *rows])),
    )
    assert [fact["start"] for fact in cli("retrieve", f"What about {plural}?")["facts"]] == [term]
