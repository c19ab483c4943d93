"""The training paths of gpu.py. A check returns a line about its errors or raises, and a figure returns a number."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import transformers
from embedding_speed import CONCEPTS, triples_per_second
from gpu import Setup
from torch import Tensor, nn
from training_speed import MODELS, WORDS, new_task, questions_per_second, synthetic_questions

from articlenet.config import ArticleNetConfig
from articlenet.data import TITLE, AnswerLabels, RetrievedArticles, training_batches
from articlenet.model import ArticleNet
from articlenet.task import ArticleNetTask
from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.ranking import LinkModel, LinkRanking
from kbtools.embeddings.scorers import SCORERS
from kbtools.embeddings.task import KgeTask, NegativeSampler
from kbtools.runtime.pretrained import quiet_transformers
from kbtools.training import loop
from kbtools.training.batches import Batches
from kbtools.training.checks import relative_error
from kbtools.training.loop import FitResult, Schedule, fit, seed_torch
from kbtools.training.optim import SparseTable
from kbtools.training.runtime import Runtime
from kbtools.training.task import Task
from vqa_models.catalog import CATALOG
from vqa_models.classification.classifier import Shapes
from vqa_models.classification.task import VqaTask
from vqa_models.reader.config import ReaderConfig
from vqa_models.reader.model import TextModel

CPU = Runtime("cpu", "fp32")
# The largest relative errors allowed. On a CPU, bf16 alone moves BAN's gradient by 15% and its losses by 5%.
GRADIENT_TOLERANCES = {"fp32": 0.02, "bf16": 0.4}
LOSS_TOLERANCE = 0.15
BATCH_SIZE = 16
ANSWERS = 50
PIXELS = 64
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
TOY_BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}

MakeTask = Callable[[Runtime], tuple[Task, Batches]]


def runtimes(setup: Setup) -> list[Runtime]:
    """Return the device in fp32, and in bf16 if that is its default."""
    precisions = ["fp32", "bf16"] if Runtime(setup.device).uses_bf16 else ["fp32"]
    return [Runtime(setup.device, precision) for precision in precisions]


def without_tf32():
    """Make cuDNN compute in real fp32. By default it rounds its inputs to 10 bits."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def require_within(limit: float, error: float, what: str) -> None:
    if not error <= limit:
        raise AssertionError(f"{what} off by {error:.2g}, and the limit is {limit}")


def compare_training(setup: Setup, make_task: MakeTask) -> str:
    """Compare the first gradients and each epoch's loss with the CPU's. The device's run is resumed half way."""
    epochs = 2 if setup.is_toy else 4
    expected_gradients = first_gradients(make_task, CPU)
    [expected] = fit_in_parts(make_task, CPU, [epochs])
    notes = []
    for runtime in runtimes(setup):
        both = first_gradients(make_task, runtime), expected_gradients
        if runtime.uses_bf16:  # too coarse to judge each parameter's gradient by itself
            both = tuple([torch.cat([each.flatten() for each in gradients])] for gradients in both)
        gradient_error = relative_error(*both)
        require_within(GRADIENT_TOLERANCES[runtime.precision], gradient_error, f"{runtime.precision} gradients")
        parts = fit_in_parts(make_task, runtime, [epochs // 2, epochs])
        histories = zip(parts[-1].history, expected.history, strict=True)
        loss_error = max(abs(ours["loss"] / theirs["loss"] - 1) for ours, theirs in histories)
        require_within(LOSS_TOLERANCE, loss_error, f"{runtime.precision} losses")
        replayed = sum(part.replayed_steps for part in parts)
        notes.append(f"{runtime.precision}: gradients {gradient_error:.1e}, losses {loss_error:.1e}")
        if runtime.uses_cuda_graphs and seeded_task(make_task, CPU)[0].padded_axes() and not setup.is_toy:
            assert replayed, "no CUDA graph was replayed"
            notes[-1] += f", {replayed} steps replayed"
    return "; ".join(notes)


def seeded_task(make_task: MakeTask, runtime: Runtime) -> tuple[Task, Batches]:
    """Make the same task every time, without dropout, which each device draws in its own way."""
    seed_torch(0)
    task, batches = make_task(runtime)
    for module in task.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return task, batches


@without_tf32()
def first_gradients(make_task: MakeTask, runtime: Runtime) -> list[Tensor]:
    task, batches = seeded_task(make_task, runtime)
    task.to(runtime.torch_device).train()
    with runtime.autocast():
        loss = task(runtime.to_device(batches.at(0)))["loss"]
    loss.backward()
    rows = [rows for table in task.modules() if isinstance(table, SparseTable) for _, rows in table.gathered]
    return [tensor.grad for tensor in [*task.parameters(), *rows] if tensor.grad is not None]


def fit_in_parts(make_task: MakeTask, runtime: Runtime, stops: list[int]) -> list[FitResult]:
    """Train a new task up to each of the epochs in `stops`, from the checkpoint of the one before."""
    with tempfile.TemporaryDirectory() as folder, patch.object(loop, "CHECKPOINT_SECONDS", 0):
        return [
            fit(*seeded_task(make_task, runtime), Schedule(epochs, clip=1.0), runtime, Path(folder), "check")
            for epochs in stops
        ]


def example_count(setup: Setup) -> int:
    return BATCH_SIZE * (1 if setup.is_toy else 8)


def check_classifier(setup: Setup, name: str) -> str:
    model_class = CATALOG[name].load()
    config = replace(model_class.PRESETS["small"], batch_size=BATCH_SIZE)
    count, rng = example_count(setup), np.random.default_rng(0)
    total = count + BATCH_SIZE  # the rest are held out
    arrays, targets = synthetic_questions(total, 12, 8, ANSWERS, PIXELS)
    memory_width = 32 * ("articlenet" in CATALOG[name].knowledge)
    arrays = replace(
        arrays,
        questions=replace(arrays.questions, region_words=rng.integers(WORDS, size=(total * 12, 2))),
        caption_tokens=rng.integers(1, WORDS, (total, 6)),
        memories=rng.normal(size=(total, 4, 32)).astype(np.float16),
        memory_mask=rng.random((total, 4)) < 0.7,
    )
    shapes = Shapes(WORDS, 16, 16, PIXELS, memory_width, np.arange(1, ANSWERS + 1)[:, None])

    def make_task(runtime: Runtime) -> tuple[Task, Batches]:
        task = VqaTask(model_class(config, shapes), config, arrays, targets, count, runtime)
        return task, task.batches()

    return compare_training(setup, make_task)


def check_reader(setup: Setup) -> str:
    folder = setup.folder / "encoder"
    with quiet_transformers():
        sizes = TOY_BERT if setup.is_toy else MINILM
        transformers.BertModel(transformers.BertConfig(vocab_size=WORDS, **sizes)).save_pretrained(folder)
    count = example_count(setup)
    questions, targets = synthetic_questions(count, 1, 12, ANSWERS, PIXELS)

    def batch(indices: np.ndarray, *_: object, **__: object) -> dict[str, np.ndarray]:
        tokens = questions.questions.tokens[indices]
        return {"text": tokens, "text_mask": tokens > 0, "is_context": tokens % 2 == 1}

    arrays = SimpleNamespace(pixels=None, lengths=questions.lengths, batch=batch, with_region_dropout=batch)

    def make_task(runtime: Runtime) -> tuple[Task, Batches]:
        model = TextModel(folder, ANSWERS, CPU)
        model.meanings.copy_(nn.functional.normalize(torch.randn_like(model.meanings)))
        config = ReaderConfig(batch_size=BATCH_SIZE, learning_rate=2e-5)
        task = VqaTask(nn.Sequential(model), config, arrays, targets, count, runtime)
        return task, task.batches()

    return compare_training(setup, make_task)


def check_articlenet(setup: Setup) -> str:
    count, rng = example_count(setup), np.random.default_rng(0)
    rows = count * 3 * 4  # each question has three articles, of a title and three sentences
    retrieved = RetrievedArticles(
        questions=synthetic_questions(count, 4, 8, ANSWERS, PIXELS)[0].questions,
        article_offsets=np.arange(count + 1) * 3,
        row_offsets=np.arange(3 * count + 1) * 4,
        sentence_ids=np.where(np.arange(rows) % 4, np.arange(rows), TITLE),
        text_ids=np.arange(rows),
        ranks=np.arange(rows) % 12,
        relevance=rng.random(rows),
        tokens=rng.integers(1, WORDS, (rows, 10)) * (np.arange(10) < rng.integers(1, 11, (rows, 1))),
        stem_ids=np.arange(WORDS),
        is_content_word=np.arange(WORDS) > 0,
    )
    token_bits = (rng.random(rows) < 0.2).astype(np.int64)
    answer_words = np.arange(1, ANSWERS)
    labels = AnswerLabels(token_bits > 0, token_bits, rng.choice(answer_words, (count, 2)), np.ones((count, 2), "f"))
    config = ArticleNetConfig(batch_size=BATCH_SIZE)

    def make_task(runtime: Runtime) -> tuple[Task, Batches]:
        task = ArticleNetTask(ArticleNet(config, WORDS, 16, PIXELS), config, answer_words)
        return task, training_batches(retrieved, labels, np.arange(count), answer_words, config)

    return compare_training(setup, make_task)


def check_embeddings(setup: Setup) -> str:
    """Check every scorer. `embedding_speed` compiles, and fails if kbtools' own check of that does."""
    triples = np.random.default_rng(0).integers([200, 5, 200], size=(8 * example_count(setup), 3))
    notes = {}
    for scorer in SCORERS:
        config = KgeConfig(scorer, dim=64, batch_size=8 * BATCH_SIZE)

        def make_task(runtime: Runtime, config: KgeConfig = config) -> tuple[Task, Batches]:
            return KgeTask(config, 200, 5), NegativeSampler(triples, 200, config).batches()

        notes[scorer] = compare_training(setup, make_task)
    return f"{len(notes)} scorers; ComplEx in {notes['complex']}"


def check_link_ranking(setup: Setup) -> str:
    concepts = 100 if setup.is_toy else 10_000
    triples = np.random.default_rng(0).integers([concepts, 5, concepts], size=(500, 3))
    seed_torch(0)
    weights = torch.randn(concepts, 32), torch.randn(10, 32), torch.rand(concepts)
    expected, actual = (
        LinkRanking(triples, triples, 5).metrics(LinkModel(SCORERS["complex"], *(each.to(device) for each in weights)))
        for device in ("cpu", setup.device)
    )
    error = abs(actual["mrr"] / expected["mrr"] - 1)
    require_within(1e-3, error, "the MRR is")
    return f"MRR {error:.1e}"


def check_faiss(setup: Setup) -> str:
    from indexes.subprocess import build_in_subprocess

    rng = np.random.default_rng(0)
    rows = 200 if setup.is_toy else 100_000
    vectors = rng.normal(size=(200, 128))[rng.integers(200, size=rows)] + rng.normal(size=(rows, 128))
    np.save(file := setup.folder / "vectors.npy", vectors.astype(np.float32))
    expected = build_in_subprocess(file, setup.folder / "cpu", allow_gpu=False)
    actual = build_in_subprocess(file, setup.folder / "gpu", allow_gpu=Runtime(setup.device).share_gpu())
    require_within(0.03, abs(actual["recall_at_10"] - expected["recall_at_10"]), "the recall is")
    return ", ".join(f"recall {each['recall_at_10']:.3f} on the {each['built_on']}" for each in (actual, expected))


# A short run would spend far more than its usual twentieth on a checkpoint.
@patch.object(loop, "CHECKPOINT_SECONDS", math.inf)
def embedding_speed(setup: Setup) -> float:
    concepts, dim, steps, batch_size = (1000, 16, 6, 50) if setup.is_toy else (CONCEPTS, 1024, 3000, 5000)
    return triples_per_second(Runtime(setup.device), dim, steps, concepts, batch_size)


@patch.object(loop, "CHECKPOINT_SECONDS", math.inf)
def classifier_speed(setup: Setup, name: str) -> float:
    model_name, regions, sizes = MODELS[name]
    runtime = Runtime(setup.device)
    if setup.is_toy:
        task = new_task(model_name, 4, {"batch_size": 2, "answers": ANSWERS}, 1, runtime, "small", PIXELS)
    else:
        task = new_task(model_name, regions, sizes, 200, runtime)
    return questions_per_second(task, runtime)
