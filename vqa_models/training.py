"""Train a classifier."""

from pathlib import Path
from typing import Any

import numpy as np

from kbtools.evaluation.accuracy import percentage
from kbtools.evaluation.answers import AnswerVocabulary
from kbtools.layers.vocabulary import Vocabulary
from kbtools.progress import log
from kbtools.records import Example
from kbtools.training.loop import Fitted, fit, seed_torch
from kbtools.training.runtime import Runtime
from kbtools.training.weights import save_weights
from kbtools.workspace.workspace import Stage
from vqa_models.batch import Targets
from vqa_models.fine_tuning import start_from_run
from vqa_models.leaks import record_images
from vqa_models.run import RunParts, RunSpec, write_vocabularies
from vqa_models.task import VqaTask


def train_run(stage: Stage, spec: RunSpec, runtime: Runtime) -> dict[str, Any]:
    """The test split is never opened here."""
    trained_on, held_out = spec.fit_and_held_out
    fitted, metrics = _train(stage.out, stage.work / "main", spec, trained_on, held_out, spec.config.epochs, runtime)
    if spec.config.refit:
        log.info("Training again on all training images, for %d epochs", fitted.epoch)
        _train(stage.out, stage.work / "refit", spec, trained_on + held_out, [], fitted.epoch, runtime)
    fitted.write_log(stage.out)
    record_images(stage.out, spec.all_trained_on(), spec.inputs.values())
    accuracy = round(fitted.metrics["held_out_accuracy"], 2)
    return metrics | {"held_out_accuracy": accuracy, "best_epoch": fitted.epoch, "seconds": round(fitted.seconds, 1)}


def _train(
    out: Path,
    work: Path,
    spec: RunSpec,
    trained_on: list[Example],
    held_out: list[Example],
    epochs: int,
    runtime: Runtime,
) -> tuple[Fitted, dict[str, Any]]:
    examples, answers = trained_on + held_out, AnswerVocabulary.commonest(trained_on, spec.config.answers)
    parts, vocabulary = RunParts(spec, answers, runtime), Vocabulary()
    arrays, _ = parts.encode([e.question for e in examples], [spec.image(e.image) for e in examples], vocabulary, True)
    targets, checked = Targets(*answers.targets(examples)), np.arange(len(trained_on), len(examples))

    seed_torch(spec.config.seed)
    model = parts.new_model(vocabulary)
    if spec.config.loss == "bce":
        model.head.start_unlikely()
    metrics: dict[str, Any] = {"questions": len(trained_on), "answers": len(answers.labels)}
    if coverage := parts.word_sources.start(model, vocabulary.words()):
        log.info("Words with vectors: %s", ", ".join(f"{key} {value}" for key, value in coverage.items()))
        metrics["coverage"] = coverage
    if "parent" in spec.inputs:
        metrics["inherited"] = start_from_run(model, vocabulary.words(), answers, spec.inputs["parent"])
    if held_out:
        metrics["held_out_ceiling"] = percentage(targets.credits[checked].max(1).tolist())

    task = VqaTask(model, spec.config, arrays, targets, checked)
    fitted = fit(task, task.batches(np.arange(len(trained_on))), task.schedule(epochs), runtime, work, spec.model)
    save_weights(model, out)
    write_vocabularies(out, vocabulary.words(), answers)
    return fitted, metrics
