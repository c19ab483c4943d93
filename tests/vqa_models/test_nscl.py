import json
import shutil

import pytest
import synthetic
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from plain_executor import execute_one
from torch.testing import assert_close

from kbtools.datasets import clevr
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.pipeline import import_dataset
from kbtools.datasets.programs import Operation, Step, format_program
from kbtools.errors import BadInput
from kbtools.runtime.pretrained import pin
from kbtools.text.vocabulary import Vocabulary
from kbtools.training.runtime import Runtime
from kbtools.vision.trained_images import training_images
from kbtools.workspace.workspace import Workspace
from vqa_models.nscl.config import PRESETS
from vqa_models.nscl.executor import ProgramBatch, SceneLogits, execute
from vqa_models.nscl.grammar import grammar
from vqa_models.nscl.ground_truth import true_scene_logits
from vqa_models.nscl.parser import MASKED, Parser
from vqa_models.nscl.questions import ParserInputs
from vqa_models.nscl.vocabulary import CLEVR, ConceptVocabulary, SlotKind
from vqa_models.pipeline import vqa_train

WORDS = ConceptVocabulary.read(CLEVR)


def applied(operation, words, *inputs):
    step = st.lists(st.sampled_from(list(words)), min_size=1, max_size=1) if words else st.just([])
    if operation == Operation.Filter:
        step = st.lists(st.sampled_from(list(words)), max_size=3, unique=True)
    return st.tuples(step, *inputs).map(lambda made: [Step(operation, tuple(made[0])), *sum(made[1:], [])])  # noqa: RUF017


SETS = st.recursive(
    st.just([Step(Operation.Scene)]),
    lambda inner: st.one_of(
        applied(Operation.Filter, WORDS.concepts, inner),
        applied(Operation.Relate, WORDS.relations, inner),
        applied(Operation.AERelate, WORDS.attributes, inner),
        *(applied(each, (), inner, inner) for each in (Operation.Intersect, Operation.Union)),
    ),
    max_leaves=5,
)
PROGRAMS = st.one_of(
    applied(Operation.Query, WORDS.attributes, SETS),
    applied(Operation.AEQuery, WORDS.attributes, SETS, SETS),
    *(applied(each, (), SETS) for each in (Operation.Count, Operation.Exist)),
    *(applied(each, (), SETS, SETS) for each in (Operation.CountGreater, Operation.CountLess, Operation.CountEqual)),
)


@given(st.lists(PROGRAMS, min_size=1, max_size=8), st.booleans(), st.integers(0, 99))
def test_the_batched_executor_matches_the_plain_one_in_values_and_gradients(programs, exact, seed):
    torch.manual_seed(seed)
    logits = [(2 * torch.randn(3, *shape)).requires_grad_() for shape in ((15, 5), (4, 5, 5), (4, 5, 5), (4, 5, 15))]
    scenes = SceneLogits(torch.arange(5) < torch.tensor([[5], [1], [3]]), *logits)
    pictures = torch.randint(3, (len(programs),)).tolist()
    results = execute(scenes, ProgramBatch.from_programs(programs, pictures, WORDS), exact)
    kinds = {Operation.Query: results.concept_logits, Operation.Count: results.object_count}
    ours = [kinds.get(program[0].operation, results.yes_logit)[at] for at, program in enumerate(programs)]
    plain = [execute_one(scenes, at, program, WORDS, exact) for at, program in zip(pictures, programs, strict=True)]
    assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    totals = [sum(each.sum() for each in side) + 0 * logits[0].sum() for side in (ours, plain)]
    assert_close(*(torch.autograd.grad(each, logits, materialize_grads=True) for each in totals), atol=1e-3, rtol=1e-3)


def test_true_scenes_and_programs_answer_every_real_question_and_the_grammar_can_write_each(real_data):
    known = clevr.Annotations()
    splits = clevr.find_files(real_data / "clevr").values()
    examples = [each for files in splits for each in clevr.read_annotated_split(files, known)]
    images, programs = list(known.scenes), [known.programs[each.id] for each in examples]
    batch = ProgramBatch.from_programs(programs, [images.index(each.image) for each in examples], WORDS)
    answers = execute(true_scene_logits(list(known.scenes.values()), WORDS), batch, hard=True).predictions().tolist()
    assert len(examples) == 18_393
    assert [WORDS.answers[each] for each in answers] == [each.answers[0] for each in examples]
    assert all(grammar().derive(WORDS.template(each.question), known.programs[each.id]) for each in examples)


def test_a_question_is_sketched_with_synonyms_plurals_and_phrases():
    template = WORDS.template("How big is the shiny BALL left of the things of the same size as blocks?")
    assert [slot.names for slot in template.slots] == [("size",), ("metal", "sphere"), ("left",), (), ("cube",)]


@given(st.lists(st.sampled_from(["red", "cube", "thing", "the", "left", "color", "size", "?", "é"]), max_size=9))
def test_the_search_gives_distinct_programs_that_use_each_placeholder_once(words):
    template = WORDS.template(" ".join(words))
    if grammar().start_state(template) is None:
        return
    torch.manual_seed(0)
    parser, batch = (
        Parser(PRESETS["small"], 9).eval(),
        ParserInputs.from_templates([template], Vocabulary(template.tokens), WORDS),
    )
    encoded = parser.encode(Runtime("cpu").to_device(batch.batch([0])))
    found = parser.beam_search(encoded, 3000)
    real = found.log_probs[0] > MASKED / 2
    operations, slots = found.operations[0, real], found.slots[0, real]
    assert len(torch.cat([operations, slots], 1).unique(dim=0)) == len(operations)
    for each, used in zip(operations[:50], slots, strict=False):
        assert sorted(used[parser.argument_kinds[each] != SlotKind.NONE].tolist()) == list(range(len(template.slots)))
    assert_close(parser.log_prob(encoded, operations[None], slots[None])[0], found.log_probs[0, real])
    if len(operations) < 3000:
        assert found.log_probs[0, real].exp().sum().item() == pytest.approx(1, abs=1e-3)


CALLS = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["scene", "unique", "filter_color", "relate", "count", "union", "equal_color", "x"]),
        "inputs": st.lists(st.integers(0, 4), max_size=2),
        "side_inputs": st.lists(st.just("red"), max_size=1),
    }
)


@given(st.lists(CALLS, max_size=4))
def test_any_program_is_read_whole_or_refused_by_its_number(write, calls):
    program = [{"type": "scene"}, *calls, {"type": "exist", "inputs": [len(calls)]}]
    asked = {"image_filename": "a.png", "question": "Is there a thing?", "answer": True, "program": program}
    path, known = write("CLEVR_val_questions.json", json.dumps({"questions": [asked]})), clevr.Annotations()
    try:
        [example] = clevr.read_annotated_split([path], known)
    except BadInput as error:
        assert "question 0" in str(error)
    else:
        assert example.answers == ("yes",)
        assert format_program(known.programs[example.id]).startswith("Exist(")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return synthetic.clevr(tmp_path_factory.mktemp("shapes"), 48)


@pytest.fixture(scope="module")
def learned(shapes, tiny_resnet, tmp_path_factory):
    """Trained from answers alone, on a copy from which the programs and the objects' labels are gone."""
    workspace, blind = Workspace(tmp_path_factory.mktemp("nscl")), shapes.with_name("blind")
    shutil.copytree(shapes, blind)
    questions, scenes = (blind / kind / f"CLEVR_train_{kind}.json" for kind in ("questions", "scenes"))
    asked = [each | {"program": []} for each in json.loads(questions.read_text())["questions"]]
    questions.write_text(json.dumps({"questions": asked}))
    text = scenes.read_text()
    for label in (*synthetic.COLOURS, "cube", "sphere"):
        text = text.replace(label, "hidden")
    scenes.write_text(text)
    import_dataset(workspace, "clevr", blind)
    settings = {
        "epochs": 16,
        "detector_epochs": 12,
        "batch_size": 2,
        "zoom": 32,
        "picture_side": 32,
        "backbone_rate": 1e-3,
    }
    return workspace, vqa_train(workspace, "nscl", backbone=tiny_resnet, runtime=Runtime("cpu", "fp32"), **settings)


def test_it_learns_concepts_and_programs_from_answers_alone(learned):
    result = learned[1]
    assert (result["run"], result["supervision"], result["boxes"]) == ("nscl-answers", "answers", "scene coordinates")
    assert result["accuracy"] > 85
    assert result["program_accuracy"] > 85
    assert result["concept_accuracy"]["color"] > 90
    assert set(result["per_category"]) == {"count", "exist", "query attribute"}


def test_ask_finds_the_objects_of_a_new_picture_and_draws_the_steps(learned, cli, shapes, tmp_path):
    cli.workspace, photo = learned[0], tmp_path / "new.jpg"
    scene = json.loads((shapes / "scenes" / "CLEVR_val_scenes.json").read_text())["scenes"][0]
    Image.open(shapes / "images" / "val" / scene["image_filename"]).resize((960, 640)).save(photo)
    colour, (x, y, _) = scene["objects"][0]["color"], scene["objects"][0]["pixel_coords"]
    reply = cli("ask", photo, f"How many {colour} things are there?", "--drawing", tmp_path / "steps.png")
    evidence = reply["evidence"]
    assert (reply["answers"][0]["answer"], evidence["program"]) == ("1", f"Count(Filter[{colour}](Scene))")
    [chosen] = evidence["steps"][1]["objects"]
    left, top, right, bottom = (480 * side for side in evidence["objects"][chosen]["box"])
    assert left < x < right
    assert top < y < bottom
    assert Image.open(reply["drawing"]).width == 3 * 480
    assert "No program fits" in cli.error("ask", photo, "Why?")
    assert "never learned the word 'pink'" in cli.error("ask", photo, "Is there a pink thing in the picture?")
    assert "other than the photo" in cli.error("ask", photo, "Is there a cube?", "--drawing", photo)
    assert cli("report", "--output", tmp_path / "report.html")["runs"] == ["nscl-answers"]
    assert "Filter[" in (tmp_path / "report.html").read_text()


def test_a_picture_with_no_objects_is_answered(learned, cli, tmp_path):
    cli.workspace = learned[0]
    Image.new("RGB", (480, 320), "#888").save(tmp_path / "empty.png")
    reply = cli("ask", tmp_path / "empty.png", "How many red things are there?", "--drawing", tmp_path / "steps.png")
    assert (reply["answers"][0]["answer"], reply["evidence"]["objects"]) == ("0", [])


@pytest.mark.parametrize("options", [("--supervision", "programs"), ("--preset", "paper")])
def test_other_settings_train(cli, tiny_resnet, tmp_path, options):
    cli("import-dataset", "clevr", synthetic.clevr(tmp_path / "few", 3))
    quick = "--set", f"backbone={tiny_resnet}", "--set", "detector_epochs=1", "--epochs", 2
    result = cli("vqa-train", "--model", "nscl", *quick, *options)
    assert result["training"]["supervision"] == ("programs" if "programs" in options else "answers")
    assert result["training"]["unusable_questions"] == 0


@pytest.mark.parametrize("subset", [{"train_fraction": 0.5, "max_pictures": 1}, {"max_pictures": 3}])
def test_the_detector_learns_from_the_runs_subset_and_backbone(subset, cli, tiny_resnet, tmp_path):
    cli("import-dataset", "clevr", synthetic.clevr(tmp_path / "few", 7))
    settings = {"backbone": tiny_resnet, "detector_epochs": 1, "epochs": 1, **subset}
    run = cli.workspace.require("run", vqa_train(cli.workspace, "nscl", **settings)["run"])
    detector, dataset = run.input("detector"), Dataset.of(run)
    seen = training_images([detector])
    assert sum(bool(dataset.image_identities(image) & seen) for image in dataset.images) == 3
    assert seen == training_images([run])
    assert detector.settings["backbone"] == run.settings["config"]["backbone"] == pin(tiny_resnet)


def test_another_domain_brings_its_own_words_table_and_boxes(cli, shapes, tiny_resnet, write):
    scenes = json.loads((shapes / "scenes" / "CLEVR_train_scenes.json").read_text())["scenes"][:6]
    rows = [f"{each['image_filename']},Which hue has the blob?,Scarlet" for each in scenes]
    table = write("blobs.csv", "\n".join(["image,question,answer", *rows]))
    lines = [json.dumps({"image_id": each["image_filename"], "objects": [{"box": [9, 9, 99, 99]}]}) for each in scenes]
    words = write("words.toml", 'nouns = ["blob"]\n[Concepts]\nRed = ["scarlet"]\nblue = []\n[attributes]\nhue = []')
    command = "vqa-train", "--model", "nscl", "--set", f"backbone={tiny_resnet}", "--set", "detector_epochs=1"
    cli("import-dataset", "table", table)
    assert "answers are not yes, no, a count or a concept" in cli.error(*command)
    assert "has no pictures" in cli.error(*command, "--concepts", words)
    cli("import-dataset", "table", table, "--images", shapes / "images")
    assert "has no boxes" in cli.error(*command, "--concepts", words)
    command += "--concepts", words, "--boxes", write("boxes.jsonl", "\n".join(lines))
    assert "has no programs" in cli.error(*command, "--supervision", "programs")
    result = cli(*command, "--epochs", 10)
    assert (result["accuracy"], result["boxes"]) == (100, "detections file")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[concepts]\nred = ["hue"]\n[attributes]\nhue = []', "two meanings"),
        ("[concept]\nred = []", "not a part"),
        ("[concepts]\nred = [", "words.toml"),
        ("[concepts]\nred = []", "attributes"),
    ],
)
def test_a_faulty_vocabulary_is_explained(write, content, cause):
    with pytest.raises(BadInput, match=cause):
        ConceptVocabulary.read(write("words.toml", content))
