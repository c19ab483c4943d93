"""Train a classifier."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from articlenet.memories import MemoryBank
from kbtools.datasets.dataset import Dataset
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
from vqa_models.encoding import Encoder
from vqa_models.run import IMAGES_FILE, RunSpec, write_vocabularies
from vqa_models.task import VqaTask


def train_run(stage: Stage, spec: RunSpec, dataset: Dataset, runtime: Runtime) -> dict[str, Any]:
    """The test split is never opened here."""
    trained_on, held_out = dataset.fit_and_held_out()
    fitted, metrics = _train(stage.out, stage.work / "main", spec, trained_on, held_out, spec.config.epochs, runtime)
    if spec.config.refit:
        log.info("Training again on all training images, for %d epochs", fitted.epoch)
        _train(stage.out, stage.work / "refit", spec, trained_on + held_out, [], fitted.epoch, runtime)
    fitted.write_log(stage.out)
    images = sorted({example.image for example in trained_on + held_out})
    (stage.out / IMAGES_FILE).write_text(json.dumps(images), encoding="utf-8")
    accuracy = round(fitted.metrics["held_out_accuracy"], 2)
    return metrics | {
        "held_out_accuracy": accuracy,
        "best_epoch": fitted.epoch,
        "seconds": round(fitted.seconds, 1),
    }


def _train(
    out: Path,
    work: Path,
    spec: RunSpec,
    trained_on: list[Example],
    held_out: list[Example],
    epochs: int,
    runtime: Runtime,
) -> tuple[Fitted, dict[str, Any]]:
    examples, store = trained_on + held_out, spec.features
    questions, images = (
        [example.question for example in examples],
        [spec.image(example.image) for example in examples],
    )
    bank = MemoryBank(spec.inputs["articlenet"], runtime) if "articlenet" in spec.inputs else None
    answers = AnswerVocabulary.commonest(trained_on, spec.config.answers)
    encoder, vocabulary, lexicon = Encoder(spec.config, answers), Vocabulary(), spec.lexicon()
    arrays = encoder.encode(
        questions, images, vocabulary, store, bank.for_questions(questions, images, True) if bank else None
    )
    targets = Targets(*answers.targets(examples))

    seed_torch(spec.config.seed)
    model = spec.new_model(encoder, vocabulary, lexicon.width, bank.width if bank else 0)
    vectors, coverage = lexicon.vectors(vocabulary.words())
    for table in model.word_tables():
        table.start_from(vectors)
    checked = np.arange(len(trained_on), len(examples))
    metrics: dict[str, Any] = {"answers": len(answers.labels)}
    if held_out:
        metrics["held_out_ceiling"] = percentage(targets.credits[checked].max(1).tolist())
    if lexicon.space:
        log.info("The graph gives vectors to %.1f%% of the %d words", coverage["linked"], coverage["words"])
        metrics["coverage"] = coverage

    task = VqaTask(model, spec.config, arrays, targets, checked)
    fitted = fit(task, task.batches(np.arange(len(trained_on))), task.schedule(epochs), runtime, work, spec.model)
    save_weights(model, out)
    write_vocabularies(out, vocabulary.words(), answers)
    return fitted, metrics
