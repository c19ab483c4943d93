"""`vqa-train` and `grid`."""

from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from articlenet.pipeline import train_articlenet
from kbtools import prerequisites
from kbtools.config import choose, override
from kbtools.datasets.dataset import Dataset
from kbtools.embeddings.stored_words import GLOVE, import_word_vectors
from kbtools.errors import BadInput, MissingArtifact
from kbtools.progress import log
from kbtools.training.runtime import PRESETS, Runtime
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Workspace, checked_name
from vqa_models.catalog import CATALOG, checked_knowledge
from vqa_models.comparison import compare
from vqa_models.config import ClassifierConfig
from vqa_models.leaks import refuse_seen, seen_images
from vqa_models.scoring import evaluate


def vqa_train(
    workspace: Workspace,
    model: str = "ban",
    knowledge: str | Iterable[str] = "none",
    dataset: str | None = None,
    *,
    name: str | None = None,
    replace: bool = False,
    preset: str = "small",
    word_vectors: str | Path | None = None,
    init_from: str | None = None,
    exclude_images_of: str | None = None,
    skip_seen: bool = False,
    runtime: Runtime | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model, keep its best epoch on held-out training images, and score the test split.

    `settings` are fields of the model's config. `word_vectors` is a file, "glove" (the paper preset's
    default) or "none". `exclude_images_of` names a dataset whose test images must not be trained on.
    A finished run with the same settings is only scored.
    """
    model, preset = choose("model", model, CATALOG), choose("preset", preset, PRESETS)
    sources, name, runtime = checked_knowledge(model, knowledge), name and checked_name(name), runtime or Runtime()
    config, bf16 = override(CATALOG[model].load().PRESETS[preset], **settings), runtime.uses_bf16
    _check_combination(model, sources, config)
    inputs = {"parent": workspace.require("run", workspace.pick("run", init_from))} if init_from else {}
    if exclude_images_of:
        inputs["excluded"] = Dataset.open(workspace, exclude_images_of).artifact
    if (word_vectors := word_vectors or (GLOVE if preset == "paper" else "none")) != "none":
        inputs["word_vectors"] = import_word_vectors(workspace, word_vectors)
    opened = prerequisites.training_dataset(workspace, dataset)
    inputs |= _data_and_knowledge(workspace, opened, sources, config, runtime)

    from vqa_models.run import RunSpec
    from vqa_models.training import train_run

    spec, split = RunSpec(model, config, inputs, bf16), "test" if "test" in opened.splits else "held-out"
    if not skip_seen:
        refuse_seen(
            opened.examples(split), {e.image for e in spec.all_trained_on()} | seen_images(inputs.values()), split
        )
    name = _free_name(workspace, name, _usual_name(model, sources, config), spec.recipe, replace)
    log.info("Run %s uses %s", name, ", ".join(artifact.id for artifact in inputs.values()))
    workspace.point("run", name, workspace.publish(spec.recipe, lambda stage: train_run(stage, spec, runtime)))
    return evaluate(workspace, name, split, runtime, skip_seen)


def grid(
    workspace: Workspace, models: Sequence[str], knowledge: Sequence[str], seeds: Sequence[int] = (0,), **options: Any
) -> dict[str, Any]:
    """Train each model with each knowledge that it can use and each seed, skipping finished runs, and compare them.

    `options` go to `vqa_train`.
    """
    models = [choose("model", model, CATALOG) for model in models]
    wanted = [(model, checked_knowledge(None, each)) for model, each in product(models, knowledge)]
    pairs = [(model, sources) for model, sources in wanted if set(sources) <= set(CATALOG[model].knowledge)]
    if not pairs:
        checked_knowledge(*wanted[0])
    runs = [vqa_train(workspace, *pair, seed=seed, **options)["run"] for pair, seed in product(pairs, seeds)]
    skipped = [f"{model} with {','.join(sources)}" for model, sources in wanted if (model, sources) not in pairs]
    return compare(workspace, runs) | {"skipped": skipped}


def _check_combination(model: str, knowledge: tuple[str, ...], config: ClassifierConfig) -> None:
    if config.control == "shuffled" and not knowledge:
        raise BadInput("--control shuffled scrambles the knowledge, and there is none. Add --knowledge.")
    if config.random_table and "kge" in knowledge:
        raise BadInput("random_table takes the place of the graph's vectors. Leave kge out of --knowledge.")
    if config.captions != "none" and not CATALOG[model].load().SEES_IMAGE:
        raise BadInput(f"{model} sees nothing of the image. Leave out --captions.")
    if config.captions == "labels" and config.caption_count is None:
        raise BadInput(f"{model} reads the labels already. Leave out --captions labels.")


def _data_and_knowledge(
    workspace: Workspace, dataset: Dataset, knowledge: tuple[str, ...], config: ClassifierConfig, runtime: Runtime
) -> dict[str, Artifact]:
    inputs = {"dataset": dataset.artifact}
    if config.captions == "stored":
        try:
            store = FeatureStore.open(workspace, dataset.name, "captions")
            store.require(example.image for example in dataset.all_examples())
        except (BadInput, MissingArtifact) as error:
            other_way = "\nOr add --captions labels, to read the labels as a caption." * bool(config.caption_count)
            raise type(error)(f"{error}{other_way}") from None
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


def _usual_name(model: str, knowledge: tuple[str, ...], config: ClassifierConfig) -> str:
    marks = ["shuffled"] * (config.control == "shuffled") + [f"seed{config.seed}"] * bool(config.seed)
    return "-".join([model, *(knowledge or ["none"]), *marks])


def _free_name(workspace: Workspace, asked: str | None, usual: str, recipe: Recipe, replace: bool) -> str:
    holder = workspace.lookup("run", asked or usual)
    if holder is None or replace or recipe.made(holder):
        return asked or usual
    if asked:
        raise BadInput(f"The run {asked!r} has other settings or inputs. Choose another --name, or add --replace.")
    return f"{usual}-{recipe.digest[:6]}"
