"""`vqa-train` and `evaluate`."""

from collections.abc import Iterable
from typing import Any

from articlenet.pipeline import train_articlenet
from kbtools import prerequisites
from kbtools.config import choose, override
from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput, MissingArtifact
from kbtools.evaluation.accuracy import accuracy_report
from kbtools.evaluation.predictions import write_predictions
from kbtools.progress import log
from kbtools.training.runtime import PRESETS, Runtime
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace, checked_name
from vqa_models.catalog import CATALOG, checked_knowledge

PREDICTIONS_FILE = "predictions.json"


def vqa_train(
    workspace: Workspace,
    model: str = "ban",
    knowledge: str | Iterable[str] = "none",
    dataset: str | None = None,
    *,
    name: str | None = None,
    replace: bool = False,
    captions: str = "none",
    preset: str = "small",
    runtime: Runtime | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model, keep its best epoch on held-out training images, and score the test split.

    `settings` are fields of the model's config. With `captions="stored"`, the words of each image's captions join
    its labels. A finished run with the same settings is only scored.
    """
    model, preset, runtime = (
        choose("model", model, CATALOG),
        choose("preset", preset, PRESETS),
        runtime or Runtime(),
    )
    sources = checked_knowledge(model, knowledge)
    name = name and checked_name(name)
    with_captions = choose("--captions", captions, ("none", "stored")) == "stored"
    config = override(CATALOG[model].load().PRESETS[preset], **settings)
    bf16 = runtime.uses_bf16
    opened = prerequisites.training_dataset(workspace, dataset)
    inputs = _inputs(workspace, opened, sources, with_captions, runtime)

    from vqa_models.run import RunSpec
    from vqa_models.training import train_run

    spec = RunSpec(model, config, inputs, bf16)
    name = _free_name(workspace, name, "-".join([model, *(sources or ["none"])]), spec.recipe, replace)
    log.info("Run %s uses %s", name, ", ".join(artifact.id for artifact in inputs.values()))
    run = workspace.publish(spec.recipe, lambda stage: train_run(stage, spec, opened, runtime))
    workspace.point("run", name, run)
    return evaluate(workspace, name, "test" if "test" in opened.splits else "held-out", runtime)


def evaluate(
    workspace: Workspace, run: str | None = None, split: str = "test", runtime: Runtime | None = None
) -> dict[str, Any]:
    """Answer every question of a split, write them in the official format, and score them if it has answers."""
    name = workspace.pick("run", run)
    artifact = workspace.require("run", name)
    dataset = Dataset(f"of {name}", artifact.input("dataset"))
    examples = dataset.examples(split)

    def build(stage: Stage) -> dict[str, Any]:
        from vqa_models.answerer import RunAnswerer

        replies = RunAnswerer(artifact, runtime).answer(examples, top=1)
        answers = {example.id: reply.answers[0].label for example, reply in zip(examples, replies, strict=True)}
        write_predictions(stage.out / PREDICTIONS_FILE, answers)
        if not any(example.answers for example in examples):
            return {}
        return accuracy_report({str(key): answer for key, answer in answers.items()}, examples, dataset.categories)

    evaluation = workspace.publish(Recipe("evaluation", 1, {"split": split}, {"run": artifact}), build)
    return {
        "run": name,
        "model": artifact.settings["model"],
        "knowledge": artifact.settings["knowledge"],
        "split": split,
        **evaluation.metrics,
        "training": artifact.metrics,
        "predictions": str((evaluation.path / PREDICTIONS_FILE).resolve()),
    }


def _inputs(
    workspace: Workspace, dataset: Dataset, knowledge: tuple[str, ...], captions: bool, runtime: Runtime
) -> dict[str, Artifact]:
    inputs = {"dataset": dataset.artifact}
    if captions:
        store = FeatureStore.open(workspace, dataset.name, "captions")
        store.require(example.image for example in dataset.all_examples())
        inputs["captions"] = store.artifact
    if "kge" in knowledge:
        inputs["embeddings"] = prerequisites.embeddings(workspace, runtime)
    if "articlenet" in knowledge and not workspace.lookup("articlenet", dataset.name):
        log.info("%s has no ArticleNet, so one will be trained", dataset.name)
        train_articlenet(workspace, dataset.name, runtime=runtime)
    inputs["features"] = prerequisites.features(workspace, dataset, runtime).artifact
    if "articlenet" in knowledge:
        inputs["articlenet"] = workspace.require("articlenet", dataset.name)
        read = inputs["articlenet"].input("retrieval").manifest["inputs"]
        if changed := [role for role in ("dataset", "features") if read[role] != inputs[role].id]:
            raise MissingArtifact(
                f"The {' and '.join(changed)} changed after ArticleNet was trained. Run: kbtools train-articlenet"
            )
    return inputs


def _free_name(workspace: Workspace, asked: str | None, usual: str, recipe: Recipe, replace: bool) -> str:
    holder = workspace.lookup("run", asked or usual)
    if holder is None or replace or recipe.made(holder):
        return asked or usual
    if asked:
        raise BadInput(f"The run {asked!r} has other settings or inputs. Choose another --name, or add --replace.")
    return f"{usual}-{recipe.digest[:6]}"
