"""Train a run of any model."""

from dataclasses import replace
from typing import Any

from kbtools.progress import log
from kbtools.training.runtime import Runtime
from kbtools.workspace.workspace import Stage
from vqa_models.catalog import CATALOG
from vqa_models.family import Training
from vqa_models.leaks import record_images
from vqa_models.run import RunSpec


def train_run(stage: Stage, spec: RunSpec, runtime: Runtime) -> dict[str, Any]:
    """The test split is never opened here."""
    train, (trained_on, held_out) = CATALOG[spec.model].family.train, spec.fit_and_held_out
    first = Training(spec, trained_on, held_out, spec.config.epochs, runtime, stage.out, stage.work / "main")
    fitted, metrics = train(first)
    if spec.config.refit:
        log.info("Training again on all training images, for %d epochs", fitted.epoch)
        again = replace(first, fitted=trained_on + held_out, held_out=[], epochs=fitted.epoch, first_metrics=metrics)
        train(replace(again, work=stage.work / "refit"))
    fitted.write_log(stage.out)
    record_images(stage.out, spec.all_trained_on(), spec.inputs.values())
    accuracy = round(fitted.metrics["held_out_accuracy"], 2)
    return metrics | {"held_out_accuracy": accuracy, "best_epoch": fitted.epoch, "seconds": round(fitted.seconds, 1)}
