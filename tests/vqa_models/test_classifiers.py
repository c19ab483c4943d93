"""One suite for every classifier in the catalog."""

import sys
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import psutil
import pytest
import torch
from plain_models import plain_copy
from torch.testing import assert_close
from training_speed import synthetic_questions

from kbtools.errors import BadInput
from kbtools.training.cuda_graphs import pad_to_buckets
from kbtools.training.loop import fit
from kbtools.training.runtime import Runtime
from kbtools.training.weights import load_weights, save_weights
from vqa_models.catalog import CATALOG, ClassifierEntry
from vqa_models.classification.architectures.mlp import Mlp
from vqa_models.classification.classifier import Shapes
from vqa_models.classification.config import LOSSES, ClassifierConfig
from vqa_models.classification.task import PADDED_AXES, VqaTask, answer_loss

WORDS, ANSWERS, SIZE, PIXELS, MEMORY = 40, 12, 6, 5, 7
CLASSIFIERS = [name for name, entry in CATALOG.items() if isinstance(entry, ClassifierEntry)]
every_model = pytest.mark.parametrize("name", CLASSIFIERS)
ABLATIONS = [("mcan-kc", {"captions": "none"}), *(("ccan", {"ablation": number}) for number in range(1, 5))]


def new_model(name, preset="small", seed=0, **changes):
    torch.manual_seed(seed)
    model_class = CATALOG[name].load()
    memory = MEMORY * ("articlenet" in CATALOG[name].knowledge)
    shapes = Shapes(WORDS, 16, 8, PIXELS, memory, np.arange(1, ANSWERS + 1)[:, None])
    return model_class(replace(model_class.PRESETS[preset], **changes), shapes)


def real(lengths, width):
    return torch.arange(width) < torch.tensor(lengths)[:, None]


@pytest.fixture
def batch():
    """Includes a question with no words, an image with no regions and an empty memory."""
    torch.manual_seed(1)
    corners = torch.rand(SIZE, 12, 2) / 2
    return {
        "tokens": torch.randint(1, WORDS, (SIZE, 5)) * real([5, 3, 1, 0, 4, 2], 5),
        "caption_tokens": torch.randint(1, WORDS, (SIZE, 4)) * real([4, 4, 0, 1, 2, 3], 4),
        "region_mask": real([12, 0, 3, 1, 7, 11], 12),
        "region_words": torch.randint(0, WORDS, (SIZE, 12, 2)),
        "boxes": torch.cat([corners, corners + torch.rand(SIZE, 12, 2) / 2], -1),
        "region_scores": torch.rand(SIZE, 12),
        "pixels": torch.randn(SIZE, 12, PIXELS).half(),
        "memories": torch.randn(SIZE, 4, MEMORY).half(),
        "memory_mask": real([4, 2, 0, 1, 4, 3], 4),
        "mentions": torch.randint(0, ANSWERS, (SIZE, 2)),
        "mention_kinds": torch.randint(0, 4, (SIZE, 2)),
        "classes": torch.arange(SIZE)[:, None],
        "credits": torch.ones(SIZE, 1),
        "votes": torch.full((SIZE, 1), 10.0),
    }


def padded_with_noise(batch):
    def longer(name, values):
        if name in ("classes", "credits", "votes"):
            return values
        is_padding = values.dtype == torch.bool or name in ("tokens", "caption_tokens", "mention_kinds")
        return torch.cat([values, torch.zeros_like(values) if is_padding else values.flip(0)], 1)

    return {name: longer(name, values) for name, values in batch.items()}


@pytest.mark.parametrize(("name", "changes"), [*((name, {}) for name in CLASSIFIERS), *ABLATIONS])
def test_padding_and_batch_mates_do_not_change_the_logits(name, changes, batch):
    model = new_model(name, **changes).eval()
    logits = model(batch).logits
    assert logits.isfinite().all()
    assert_close(model(padded_with_noise(batch)).logits, logits, atol=1e-4, rtol=1e-4)
    alone = [model({key: values[at : at + 1] for key, values in batch.items()}).logits for at in range(SIZE)]
    assert_close(torch.cat(alone), logits, atol=1e-4, rtol=1e-4)


@every_model
def test_it_overfits_a_small_batch_in_bf16(name, batch):
    model = new_model(name)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(100):
        with Runtime("cpu", "bf16").autocast():
            answer_loss("soft-ce", model.train()(batch).logits, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
        predicted = model.eval()(batch).logits.argmax(1).tolist()
        if predicted == list(range(SIZE)):
            break
    assert predicted == list(range(SIZE))


@every_model
def test_it_survives_save_and_load(name, batch, tmp_path):
    model, other = new_model(name).eval(), new_model(name, seed=1).eval()
    save_weights(model, tmp_path)
    load_weights(other, tmp_path)
    assert_close(other(batch).logits, model(batch).logits)


@every_model
def test_a_step_at_paper_size_reaches_every_weight(name, batch):
    model = new_model(name, "paper")
    answer_loss(model.PRESETS["paper"].loss, model(batch).logits, batch).backward()
    trainable = {key: weight for key, weight in model.named_parameters() if weight.requires_grad}
    assert [key for key, weight in trainable.items() if weight.grad is None or not weight.grad.isfinite().all()] == []


@pytest.mark.parametrize("kind", LOSSES)
def test_losses_match_their_dense_forms(kind):
    logits = torch.randn(2, 4)
    votes, credits = torch.tensor([[6.0, 2.0, 0.0], [0.0, 0.0, 0.0]]), torch.tensor([[1.0, 0.6, 0.0], [0.0, 0.0, 0.0]])
    batch = {"classes": torch.tensor([[3, 1, 0], [0, 0, 0]]), "credits": credits, "votes": votes}
    log_chances, functional = logits[0].log_softmax(0), torch.nn.functional
    expected = {
        "bce": functional.binary_cross_entropy_with_logits(
            logits, torch.tensor([[0, 0.6, 0, 1], [0, 0, 0, 0]]), reduction="sum"
        ),
        "soft-ce": -(log_chances[3] + 0.6 * log_chances[1]) / 1.6,
        "sampled-ce": -(0.75 * log_chances[3] + 0.25 * log_chances[1]),
        "kl": functional.kl_div(log_chances, torch.tensor([0, 0.25, 0, 0.75]), reduction="sum"),
    }
    mean = torch.stack([answer_loss(kind, logits, batch) for _ in range(2000 if kind == "sampled-ce" else 1)]).mean()
    assert mean.item() == pytest.approx(expected[kind].item() / 2, rel=0.05 if kind == "sampled-ce" else 1e-5)


@every_model
def test_it_matches_its_plain_formulation_in_values_and_gradients(name, batch):
    model = new_model(name).eval()
    sides = [(each(batch).logits, list(each.parameters())) for each in (model, plain_copy(model))]
    assert_close(sides[0][0], sides[1][0], atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(answer_loss("soft-ce", logits, batch), weights) for logits, weights in sides]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


@every_model
def test_a_step_can_be_recorded(name, batch):
    """A CUDA graph needs few shapes, and no value read off the device. Reading one on `meta` is an error."""
    model, arrays = new_model(name).eval(), {key: values.numpy() for key, values in batch.items()}
    padded = Runtime("cpu").to_device(pad_to_buckets(arrays, PADDED_AXES))
    assert padded["tokens"].shape == (SIZE, 8)
    assert_close(model(padded).logits, model(batch).logits, atol=1e-4, rtol=1e-4)
    on_meta = {key: values.to("meta") for key, values in padded.items()}
    for loss in LOSSES:
        answer_loss(loss, model.train().to("meta")(on_meta).logits, on_meta).backward()


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_pixels_stream_from_a_store_larger_than_memory_or_stay_on_the_device(tmp_path, monkeypatch):
    arrays, targets = synthetic_questions(8, 3, 14, ANSWERS)
    pixels, rows = arrays.pixels, arrays.questions.pixel_rows.copy()
    rows[::4] = -1
    with (tmp_path / "vectors").open("wb") as file:
        file.write(pixels.tobytes())
        file.truncate(pixels.nbytes * (2 * psutil.virtual_memory().total // pixels.nbytes))
    huge = np.memmap(tmp_path / "vectors", pixels.dtype, "r").reshape(-1, pixels.shape[1])

    def loss(table, folder):
        torch.manual_seed(0)
        config = replace(Mlp.PRESETS["small"], batch_size=4)
        model = Mlp(config, Shapes(10_000, 4, 0, pixels.shape[1], 0, np.ones((ANSWERS, 1))))
        stored = replace(arrays, questions=replace(arrays.questions, pixels=table, pixel_rows=rows))
        task = VqaTask(model, config, stored, targets, 8, cpu := Runtime("cpu", "fp32"))
        return fit(task, task.batches(), config.schedule(2), cpu, tmp_path / folder, "test").metrics["loss"]

    streamed = loss(huge, "streamed")
    (tmp_path / "vectors").unlink()
    monkeypatch.setattr(Runtime, "to_gpu_if_fits", lambda self, array: torch.tensor(array))
    assert loss(pixels, "resident") == streamed


def test_a_config_with_rules_of_its_own_keeps_those_of_its_bases():
    @dataclass(frozen=True)
    class HopConfig(ClassifierConfig):
        CHOICES: ClassVar = {"pooling": ("mean", "max")}
        MAY_BE_ZERO: ClassVar = ("hops",)
        pooling: str = "mean"
        hops: int = 2

    config = HopConfig(pooling="MAX", hops=0, seed=0, loss="BCE")
    assert (config.pooling, config.hops, config.loss) == ("max", 0, "bce")
    with pytest.raises(BadInput, match="Unknown loss 'typo'"):
        HopConfig(loss="typo")
