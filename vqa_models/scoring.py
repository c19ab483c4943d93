"""`evaluate`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.evaluation.accuracy import accuracy_report, official_score
from kbtools.evaluation.predictions import read_predictions, write_predictions
from kbtools.records import Example
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace
from vqa_models.leaks import refuse_seen, seen_images

PREDICTIONS_FILE = "predictions.json"


@dataclass(frozen=True)
class Scored:
    """A run's answers to some examples."""

    name: str
    run: Artifact
    evaluation: Artifact
    examples: list[Example]

    @cached_property
    def scores(self) -> list[float]:
        predictions = read_predictions(self.evaluation.path / PREDICTIONS_FILE)
        return [official_score(predictions[str(example.id)], example) for example in self.examples]


def score_run(
    workspace: Workspace, run: str | None, split: str = "test", runtime: Runtime | None = None, skip_seen: bool = False
) -> Scored:
    name = workspace.pick("run", run)
    artifact = workspace.require("run", name)
    dataset, seen = Dataset.of(artifact), seen_images([artifact])
    examples = dataset.examples(split)
    unseen = [example for example in examples if example.image not in seen]
    if not skip_seen:
        refuse_seen(examples, seen, split)
    if not unseen:
        raise BadInput(f"{name} was trained on every image of the {split} split. Name another --split.")

    def build(stage: Stage) -> dict[str, Any]:
        from vqa_models.answerer import RunAnswerer

        answerer = RunAnswerer.of(artifact, runtime)
        replies = answerer.answer(unseen, top=1)
        answers = {example.id: reply.answers[0].label for example, reply in zip(unseen, replies, strict=True)}
        write_predictions(stage.out / PREDICTIONS_FILE, answers)
        figures = answerer.figures(unseen)
        if len(unseen) < len(examples):
            figures["skipped_as_seen"] = len(examples) - len(unseen)
        if not any(example.answers for example in unseen):
            return figures
        return accuracy_report({str(key): text for key, text in answers.items()}, unseen, dataset.categories) | figures

    return Scored(
        name, artifact, workspace.publish(Recipe("evaluation", 1, {"split": split}, {"run": artifact}), build), unseen
    )


def evaluate(
    workspace: Workspace,
    run: str | None = None,
    split: str = "test",
    runtime: Runtime | None = None,
    skip_seen: bool = False,
) -> dict[str, Any]:
    """Answer every question of a split, write them in the official format, and score them if it has answers."""
    scored = score_run(workspace, run, split, runtime, skip_seen)
    settings, config = scored.run.settings, scored.run.settings["config"]
    return {
        "run": scored.name,
        "model": settings["model"],
        "knowledge": settings["knowledge"],
        **{key: config[key] for key in ("captions", "control", "supervision") if config.get(key, "none") != "none"},
        "split": split,
        **scored.evaluation.metrics,
        "training": scored.run.metrics,
        "predictions": str((scored.evaluation.path / PREDICTIONS_FILE).resolve()),
    }
