"""What can go wrong on a GPU, with stand-ins for one."""

import json
import logging
import os
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from fake_cuda import FakeCuda
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close

from articlenet import ranking
from indexes import vectors as vector_index
from indexes.subprocess import build_in_subprocess
from kbtools.embeddings import sentence_encoder
from kbtools.embeddings.config import KgeConfig
from kbtools.embeddings.task import KgeTask
from kbtools.embeddings.training import train
from kbtools.errors import BadInput
from kbtools.layers import recurrent
from kbtools.pipeline import build_conceptnet
from kbtools.runtime.pretrained import from_pretrained
from kbtools.training import devices
from kbtools.training.batches import Batches
from kbtools.training.loop import Schedule, fit, seed_torch
from kbtools.training.runtime import DEVICES, Runtime
from kbtools.training.task import Task
from vqa_models.vlm import precision

ROOT = Path(__file__).parents[2]
PLAIN = Runtime("cpu", "fp32", cuda_graphs=False)
GRAPHS = Runtime("cpu", "fp32", cuda_graphs=True)
DATA = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)


def sources_with(pattern):
    paths = (path for package in ("kbtools", "articlenet", "vqa_models") for path in (ROOT / package).rglob("*.py"))
    return [path.name for path in paths if re.search(pattern, path.read_text("utf-8"))]


@pytest.fixture
def warnings(caplog, monkeypatch):
    """Gives what kbtools has warned of so far."""
    logger = logging.getLogger("kbtools")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])  # an earlier command may have put its own there
    monkeypatch.setattr(logger, "propagate", False)
    with caplog.at_level(logging.WARNING, "kbtools"):
        yield lambda: caplog.messages


@pytest.fixture
def gpu(monkeypatch):
    """Makes torch list one GPU, "cuda" or "mps", whose results are the CPU's after `change`."""
    run_layers = devices._run_layers

    def install(kind, change=lambda tensor: tensor):
        def run_on(device):
            return [change(tensor) if device == kind else tensor for tensor in run_layers("cpu")]

        monkeypatch.setattr(devices, "has_gpu", kind.__eq__)
        monkeypatch.setattr(devices, "_run_layers", run_on)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)

    for check in (devices.gpu_problem, devices.has_working_gpu):
        check.cache_clear()
    yield install
    for check in (devices.gpu_problem, devices.has_working_gpu):
        check.cache_clear()


def no_kernel(_):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for ...")


def test_a_working_card_is_used_and_checking_it_draws_no_random_numbers(gpu, warnings):
    gpu("cuda")
    state = torch.get_rng_state()
    assert Runtime().torch_device == torch.device("cuda", 0)
    assert torch.equal(torch.get_rng_state(), state)
    assert warnings() == []


@pytest.mark.parametrize(("change", "reason"), [(no_kernel, "no kernel image"), (torch.neg, "results are off by")])
def test_a_card_that_torch_lists_but_cannot_use_is_passed_over_with_one_warning(gpu, warnings, change, reason):
    gpu("cuda", change)
    assert Runtime().torch_device == Runtime().torch_device == torch.device("cpu")
    [warning] = warnings()
    assert reason in warning
    with pytest.raises(BadInput, match=f"cannot use this GPU: .*{reason}.*cpu"):
        _ = Runtime("cuda").torch_device


def test_a_rank_does_not_fall_back_alone(gpu, monkeypatch):
    gpu("cuda", no_kernel)
    for name, value in {"TORCHELASTIC_RUN_ID": "test", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: None)
    with pytest.raises(BadInput, match="no kernel image"):
        _ = Runtime().torch_device


def test_apples_gpu_runs_pretrained_models_by_default_and_trains_on_request(gpu):
    gpu("mps")
    assert Runtime().torch_device.type == Runtime("cpu").for_inference().torch_device.type == "cpu"
    assert Runtime().for_inference().torch_device.type == Runtime("mps").torch_device.type == "mps"


def test_apples_gpu_is_passed_over_if_it_is_wrong(gpu, warnings):
    gpu("mps", torch.neg)
    assert Runtime().for_inference().torch_device.type == "cpu"
    assert "results are off by" in warnings()[0]


def test_apples_gpu_gets_no_float64_and_no_call_that_needs_cuda(gpu, monkeypatch):
    gpu("mps")
    runtime = Runtime("mps")
    assert not runtime.uses_bf16
    assert not runtime.uses_cuda_graphs
    assert runtime.to_gpu_if_fits(DATA) is None
    runtime.require_memory(1, 1, "A model", "Shrink it")
    monkeypatch.setattr(torch.Tensor, "pin_memory", None)
    monkeypatch.setitem(vars(runtime), "torch_device", torch.device("meta"))
    batch = runtime.to_device({"weights": np.ones(2), "ids": np.arange(2), "host_sizes": np.ones(2)})
    assert [(each.device.type, each.dtype) for each in batch.values()] == [
        ("meta", torch.float32),
        ("meta", torch.int64),
        ("cpu", torch.float64),
    ]


def test_every_device_has_its_batch_sizes():
    tables = precision.BATCH_SIZES, sentence_encoder.BATCH_SIZES, sentence_encoder.BATCH_TOKENS
    for table in (*tables, ranking.MAX_BATCH_STATES):
        assert set(table) == set(DEVICES)


def test_bf16_is_detected_without_torchs_private_functions(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    for limit, expected in {"ALL": True, "avx512_core_bf16": True, "AVX512_CORE": False, "AVX2": False}.items():
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
        assert Runtime("cpu").uses_bf16 == expected
    # The first calls one only on old releases, and the second tries its operators before it relies on them.
    assert set(sources_with(r'(?<!")\btorch(\.\w+)*\._[a-zA-Z]')) <= {"devices.py", "packing.py"}


def test_a_pretrained_model_fetches_no_kernels(tiny_encoder, tmp_path, monkeypatch):
    def fetch(*arguments, **options):
        raise AssertionError("went to the hub for a kernel")

    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.kernelize", fetch)
    monkeypatch.setattr("transformers.modeling_utils.lazy_import_flash_attention", fetch)
    config = shutil.copytree(tiny_encoder, tmp_path / "encoder") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "team/attention"}))
    assert not from_pretrained(transformers.AutoModel, str(config.parent)).train().use_kernels
    assert sentence_encoder.SentenceEncoder(str(config.parent), PLAIN).encode(["a long neck"]).shape == (1, 32)


@pytest.mark.parametrize("layer", [recurrent.Gru, recurrent.Lstm])
def test_recurrent_layers_stay_in_fp32_under_a_gpus_autocast(layer, monkeypatch):
    monkeypatch.setattr(recurrent, "FP32_DEVICES", ("cpu",))
    layer, inputs = layer(4, 8), torch.randn(5, 2, 4).bfloat16()
    for given in (inputs, pack_sequence([inputs[:, 0], inputs[:3, 1]])):
        with torch.autocast("cpu", torch.bfloat16):
            states, _ = layer(given)
        assert_close(states.data, layer(given.float())[0].data, rtol=0, atol=0)
    assert sources_with(r"nn\.(GRU|LSTM|RNN)\b") == ["recurrent.py"]


class Regression(Task):
    def __init__(self, change=lambda task, loss, batch: loss):
        super().__init__()
        seed_torch(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Linear(8, 1))
        self.change = change
        self.passes = 0

    def forward(self, batch):
        self.passes += 1
        loss = (self.layers(batch["x"])[:, 0] - batch["x"].sum(1)).square().mean()
        return {"loss": self.change(self, loss, batch)}

    def optimizers(self):
        return [torch.optim.AdamW(self.parameters(), 0.05)]

    def padded_axes(self):
        return {"x": ()}


def fit_regression(runtime, folder, *change, collate=lambda indices, _: {"x": DATA[indices]}):
    task = Regression(*change)
    result = fit(task, Batches(len(DATA), 8, 0, collate), Schedule(4, clip=1.0), runtime, folder / str(runtime), "test")
    return task.state_dict(), result


def assert_trains_as_without_graphs(folder, *change, **options):
    """Gives the number of steps that were replayed."""
    expected, plain = fit_regression(PLAIN, folder, *change, **options)
    weights, result = fit_regression(GRAPHS, folder, *change, **options)
    assert_close(weights, expected, rtol=0, atol=0)
    assert result.history == plain.history
    return result.replayed_steps


@pytest.fixture
def cuda(monkeypatch):
    return FakeCuda(monkeypatch)


def test_replayed_steps_train_as_plain_ones_do(cuda, tmp_path, warnings):
    assert assert_trains_as_without_graphs(tmp_path) == 16
    assert (cuda.captures, warnings()) == (1, [])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_graph_is_recorded_and_trains_as_plain_steps_do(tmp_path):
    (expected, _), (weights, result) = (fit_regression(Runtime("cuda", "fp32", on), tmp_path) for on in (False, True))
    assert result.replayed_steps == 16
    assert_close(weights, expected)


def test_checking_a_graph_leaves_batch_norms_statistics_alone(cuda, tmp_path):
    task = Regression()
    task.layers.insert(0, nn.BatchNorm1d(4))
    result = fit(
        task, Batches(40, 8, 0, lambda indices, _: {"x": DATA[indices]}), Schedule(2), GRAPHS, tmp_path, "test"
    )
    assert (result.replayed_steps, task.layers[0].num_batches_tracked) == (6, 10)


def test_a_graph_is_not_replayed_for_other_values_on_the_host(cuda, tmp_path):
    def collate(indices, rng):
        return {"x": DATA[indices], "host_scale": rng.integers(1, 3, 1)}

    def scale(task, loss, batch):
        return loss * batch["host_scale"].tolist()[0]

    assert assert_trains_as_without_graphs(tmp_path, scale, collate=collate) == 12


def test_a_model_that_reads_from_the_device_is_never_captured(cuda, tmp_path, warnings):
    assert assert_trains_as_without_graphs(tmp_path, lambda task, loss, batch: loss / loss.item()) == 0
    assert (cuda.captures, warnings()) == (0, ["Training without CUDA graphs: called a synchronizing CUDA operation"])


@pytest.mark.parametrize("error", [RuntimeError("capture failed"), torch.OutOfMemoryError("CUDA out of memory")])
def test_training_goes_on_after_a_failed_capture_with_a_usable_generator(cuda, tmp_path, warnings, error):
    cuda.capture_error = error
    assert assert_trains_as_without_graphs(tmp_path) == 0
    assert (cuda.captures, warnings()) == (1, [f"Training without CUDA graphs: {error}"])
    assert not cuda.generator.is_broken


def test_running_out_of_memory_without_graphs_too_is_an_error(cuda, tmp_path):
    def run_out(task, loss, batch):
        if task.passes > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return loss

    with pytest.raises(torch.OutOfMemoryError):
        fit_regression(GRAPHS, tmp_path, run_out)


@pytest.mark.parametrize("what", ["metrics", "gradients"])
def test_a_graph_with_wrong_results_is_not_used(cuda, tmp_path, warnings, what):
    def spoil(task, loss, batch):
        if not cuda.generator.is_broken:  # not capturing
            return loss
        return loss + 5 if what == "metrics" else 2 * loss.detach() - loss

    assert assert_trains_as_without_graphs(tmp_path, spoil) == 0
    assert f"its {what} are off by" in warnings()[0]


def train_embeddings(runtime, folder, compiled=False):
    seed_torch(0)
    task = KgeTask(KgeConfig(dim=8, batch_size=10, epochs=2), 20, 2, compiled)
    model, result = train(task, np.random.default_rng(0).integers([20, 2, 20], size=(50, 3)), runtime, folder)
    return model[1:], result


def test_embeddings_train_from_a_graph_as_they_do_without(cuda, tmp_path):
    expected, _ = train_embeddings(PLAIN, tmp_path / "plain")
    weights, result = train_embeddings(GRAPHS, tmp_path / "graphs")
    assert result.replayed_steps == 6
    assert_close(weights, expected, rtol=0, atol=0)


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")


def miscompiled(function, *arguments):
    result = function(*arguments)
    if result is None:
        return function(*arguments)  # the update is made twice
    result.register_hook(torch.neg)  # only the backward pass is wrong
    return result


@pytest.mark.parametrize(("compiled", "reason"), [(no_compiler, "find C compiler"), (miscompiled, "are off by")])
def test_embeddings_train_plainly_if_compiling_fails_or_is_wrong(tmp_path, monkeypatch, warnings, compiled, reason):
    expected, _ = train_embeddings(PLAIN, tmp_path / "plain")
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: partial(compiled, function))
    assert_close(train_embeddings(PLAIN, tmp_path / "compiled", compiled=True)[0], expected, rtol=0, atol=0)
    assert [reason in warning for warning in warnings()] == [True, True]


def test_compiled_functions_that_pass_their_check_are_used(tmp_path, monkeypatch, warnings):
    expected, _ = train_embeddings(PLAIN, tmp_path / "plain")
    calls = []
    monkeypatch.setattr(torch, "compile", lambda plain, dynamic: lambda *given: calls.append(1) or plain(*given))
    assert_close(train_embeddings(PLAIN, tmp_path / "compiled", compiled=True)[0], expected, rtol=0, atol=0)
    assert (len(calls), warnings()) == (2 * (1 + 10), [])


@pytest.fixture
def vectors_file(tmp_path):
    np.save(tmp_path / "vectors.npy", np.random.default_rng(0).normal(size=(400, 16)).astype(np.float32))
    return tmp_path / "vectors.npy"


@pytest.mark.parametrize("is_wrong", [False, True])
def test_faiss_takes_one_gpu_and_is_checked_against_the_cpu(vectors_file, monkeypatch, is_wrong):
    import faiss

    def to_cpu(index):
        copy = faiss.IndexFlatIP(index.d)
        copy.add(index.reconstruct_n(0, index.ntotal) * (-1 if is_wrong else 1))
        return copy

    taken = []
    stand_ins = {
        "get_num_gpus": lambda: 8,
        "StandardGpuResources": object,
        "index_cpu_to_gpu": lambda resources, gpu, index: taken.append(gpu) or index,
        "index_gpu_to_cpu": to_cpu,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(faiss, name, stand_in, raising=False)
    monkeypatch.setattr(vector_index, "MAX_EXACT_SIZE", 0)
    build = partial(vector_index.build, vectors_file, vectors_file.parent)
    if is_wrong:
        with pytest.raises(RuntimeError, match="disagree"):
            build()
    else:
        assert build() == build(allow_gpu=False) | {"built_on": "gpu"}
    assert taken == [0]


@pytest.mark.parametrize("reason", ["cudaMalloc error out of memory", "its process died"])
def test_the_index_is_built_on_the_cpu_if_the_gpu_is_full_or_faults(vectors_file, monkeypatch, warnings, reason):
    def build(vectors_file, folder, rows, allow_gpu):
        if allow_gpu and "died" in reason:
            os._exit(1)
        if allow_gpu:
            raise RuntimeError(reason)
        return vector_index.build(vectors_file, folder, rows, allow_gpu)

    monkeypatch.setattr("indexes.subprocess.build", build)
    assert build_in_subprocess(vectors_file, vectors_file.parent / "index")["built_on"] == "cpu"
    assert warnings() == [f"Building the vector index again, without a GPU: {reason}"]


def test_torch_frees_its_cache_for_faiss(monkeypatch):
    freed = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: freed.append(True))
    assert (Runtime("cpu").share_gpu(), freed) == (False, [])
    assert (Runtime().share_gpu(), freed) == (True, [True])


@pytest.mark.parametrize("rank", [0, 1])
def test_only_rank_0_copies_the_graph_to_a_database(workspace, dump, tmp_path, monkeypatch, rank):
    for name, value in {"TORCHELASTIC_RUN_ID": "test", "RANK": str(rank), "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    build_conceptnet(workspace, dump("dog IsA pet"), until="graph", db=f"sqlite:///{tmp_path}/shared.sqlite")
    assert (tmp_path / "shared.sqlite").exists() == (rank == 0)
