import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.training import new_task, train
from kbtools.errors import KbtoolsError
from kbtools.layers.dropout import Dropout
from kbtools.training import loop
from kbtools.training.batches import Batches
from kbtools.training.loop import FitResult, Schedule, fit, seed_torch
from kbtools.training.optim import cosine_with_warmup
from kbtools.training.refit import TrainingPass, train_and_refit
from kbtools.training.runtime import Runtime
from kbtools.training.task import Task

CPU = Runtime("cpu", "fp32")
DATA = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)


class Regression(Task):
    def __init__(self, scores=(), fail_at=None):
        super().__init__()
        seed_torch(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), Dropout(0.3), nn.Linear(8, 1))
        self.scores, self.fail_at, self.steps, self.seen = list(scores), fail_at, 0, []

    def forward(self, batch):
        self.steps += 1
        loss = (self.layers(batch["x"])[:, 0] - batch["x"].sum(1)).square().mean()
        return {"loss": self.fail_at[1](loss) if self.fail_at and self.steps == self.fail_at[0] else loss}

    def optimizers(self):
        return [torch.optim.AdamW(self.parameters(), 0.05, fused=True)]

    def evaluate(self, runtime):
        self.seen.append(self.layers[0].weight.clone())
        return {"score": self.scores.pop(0)} if self.scores else {}


def interrupt(*_):
    raise KeyboardInterrupt


def run(task, folder, **schedule):
    batches = Batches(len(DATA), 8, 0, lambda indices, _: {"x": DATA[indices]})
    return fit(task, batches, Schedule(6, cosine_with_warmup(6), **schedule), CPU, folder, "test")


@pytest.fixture
def checkpoint_every_step(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", float("inf"))


@pytest.mark.parametrize("step", [3, 11, 30])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, checkpoint_every_step, step):
    unbroken, resumed = Regression(), Regression()
    expected = run(unbroken, tmp_path / "a", clip=1.0)
    with pytest.raises(KeyboardInterrupt):
        run(Regression(fail_at=(step, interrupt)), tmp_path / "b", clip=1.0)
    assert run(resumed, tmp_path / "b", clip=1.0).history == expected.history
    assert resumed.steps == 31 - step
    assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_sparse_embeddings_resume_exactly_too(tmp_path, checkpoint_every_step):
    triples, config = (
        np.random.default_rng(0).integers([20, 2, 20], size=(50, 3)),
        KgeConfig(dim=4, batch_size=10, epochs=3),
    )
    expected, _ = train(new_task(config, 50, 20, 2, CPU), triples, CPU, tmp_path / "a")
    broken = new_task(config, 50, 20, 2, CPU)
    broken.validate = interrupt
    with pytest.raises(KeyboardInterrupt):
        train(broken, triples, CPU, tmp_path / "b")
    resumed, _ = train(new_task(config, 50, 20, 2, CPU), triples, CPU, tmp_path / "b")
    assert_close(resumed[1:], expected[1:], rtol=0, atol=0)


def test_early_stopping_keeps_the_best_epoch_and_logs_them_all(tmp_path):
    task = Regression(scores=[1, 5, 3, 4, 9, 9])
    fitted = run(task, tmp_path, patience=2)
    assert (fitted.epoch, fitted.metrics["held_out_score"]) == (2, 5)
    assert_close(task.layers[0].weight, task.seen[1])
    logged = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [line["held_out_score"] for line in logged] == [1, 5, 3, 4]


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, checkpoint_every_step):
    with pytest.raises(KbtoolsError, match="stopped being a number by step 8"):
        run(Regression(fail_at=(8, lambda loss: loss * float("nan"))), tmp_path)
    assert np.isfinite(run(Regression(), tmp_path).metrics["loss"])


@pytest.mark.parametrize("lengths", [None, np.arange(21) % 5])
def test_each_epoch_shows_every_example_in_a_new_order(lengths):
    batches = Batches(21, 4, 0, lambda indices, _: {"indices": indices}, lengths)
    first, second = (np.concatenate([batches.at(6 * epoch + step)["indices"] for step in range(6)]) for epoch in (0, 1))
    assert set(first) == set(second) == set(range(21))
    assert first.tolist() != second.tolist()
    assert batches.at(0)["indices"].tolist() == first[:4].tolist()


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(301, 333))
    assert (dropped == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("refit_examples", [None, [1, 2, 3]])
def test_a_refit_trains_on_everything_for_the_best_number_of_epochs(tmp_path, refit_examples):
    passes = []

    def train_pass(training):
        passes.append(training)
        return FitResult(4, {}, [], 0, []), f"model {len(passes)}"

    result = train_and_refit(train_pass, [1, 2], [3], refit_examples, 9, tmp_path)
    expected = [TrainingPass([1, 2], [3], 9, tmp_path / "main")]
    if refit_examples:
        expected.append(TrainingPass([1, 2, 3], [], 4, tmp_path / "refit", "model 1", is_refit=True))
    assert passes == expected
    assert (result.first_output, result.final_output) == ("model 1", f"model {len(expected)}")
