"""Fixtures. No test reaches the network: every default address points at a closed loopback port."""

import gzip
import io
import json
import os
import shutil
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest
import torch
import transformers
from hypothesis import HealthCheck, settings
from kbtools_cli.cli import app
from PIL import Image
from tiny_vlm import save_tiny_vlm
from typer.testing import CliRunner

from kbtools.datasets.okvqa import file_names
from kbtools.datasets.pipeline import import_dataset
from kbtools.files import download
from kbtools.retrieval import labeller
from kbtools.text.words import words
from kbtools.workspace.workspace import Workspace
from vqa_models.demo import SAMPLE, demo

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers share the cores, and torch's threads would spend their time waiting for each other.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True, scope="session")
def offline():
    with socket.socket() as unused, pytest.MonkeyPatch.context() as patch:
        unused.bind(("127.0.0.1", 0))  # bound but not listening, so connections are refused
        for variable in download.DEFAULT_ADDRESSES:
            patch.setenv(variable, f"http://127.0.0.1:{unused.getsockname()[1]}/file")
        for variable in ("KBTOOLS_WORKSPACE", "KBTOOLS_DB", "KBTOOLS_CONTACT"):
            patch.delenv(variable, raising=False)
        for variable in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            patch.delenv(variable, raising=False)
            patch.delenv(variable.upper(), raising=False)
        patch.setattr(download, "RETRY_SECONDS", 0)
        patch.setenv("KBTOOLS_TEXT_ENCODER", "none")
        yield


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(f"other people's data is not in the repository, and {SHARED_DATA} is absent")
    return SHARED_DATA


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture(scope="session")
def demo_result(tmp_path_factory):
    return demo(Workspace(tmp_path_factory.mktemp("demo")))


@pytest.fixture
def trained(demo_result, workspace):
    """The test's workspace, holding a copy of everything that the demo built."""
    shutil.copytree(demo_result["workspace"], workspace.root)
    return workspace


class CommandLine:
    def __init__(self, workspace):
        self.workspace = workspace

    def invoke(self, *arguments):
        arguments = [*map(str, arguments), "--workspace", str(self.workspace.root)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    def __call__(self, *arguments):
        result = self.invoke(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def error(self, *arguments):
        result = self.invoke(*arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        return result.stderr.splitlines()[-1]


@pytest.fixture
def cli(workspace):
    return CommandLine(workspace)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def dump(write):
    """Writes a dump. An edge is "start relation end [weight]", with bare terms in English, or a raw line."""

    def line(edge):
        if "\t" in edge or len(edge.split(" ")) < 3:
            return edge
        start, relation, end, *weight = edge.split(" ")
        start, end = (each if each.startswith(("/", "http")) else f"/c/en/{each}" for each in (start, end))
        details = {"dataset": "/d/test", "license": "cc:by/4.0", "sources": [{"contributor": "/s/test"}]}
        details |= {"surfaceText": f"[[{start}]] and [[{end}]]", "weight": float(weight[0]) if weight else 1.0}
        fields = f"/a/[/r/{relation}/,{start}/,{end}/]", f"/r/{relation}", start, end
        return "\t".join([*fields, json.dumps(details, ensure_ascii=False)])

    return lambda *edges, name="dump.csv": write(name, "".join(f"{line(edge)}\n" for edge in edges))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        self.server.respond(self)

    def send(self, body=b"", status=200, length=None, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": length or len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    """A loopback server. Set `respond(request)`; `requests` lists what it was asked."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session", autouse=True)
def tiny_vision_models(tmp_path_factory):
    """Small random networks of the real architectures stand in for the default detector and backbone."""
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
    tags = dict(enumerate(["tabby, tabby cat", "giraffe", "kite", "mug", "tree", "quasar"]))
    backbone = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, id2label=tags))
    widths = {
        f"{side}_{size}": n
        for side in ("encoder", "decoder")
        for size, n in (("layers", 1), ("ffn_dim", 16), ("attention_heads", 2))
    }
    stem = transformers.ResNetConfig(**sizes, out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=stem, d_model=32, num_queries=12, id2label={0: "cat"}, **widths)
    detector = transformers.DetrForObjectDetection(config)
    detector.class_labels_classifier.bias.data[0] = 3  # so that it is sure of its cats
    for name, model in (("backbone", backbone), ("detector", detector)):
        model.save_pretrained(folder / name)
        transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(folder / name)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("backbone", "detector", "captioner"):
            patch.setenv(f"KBTOOLS_{name.upper()}", str(folder / name))
        yield folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def photo():
    """The bytes of a photo of smooth noise, different for each seed."""

    def photo(seed=0, format="JPEG", mode="RGB", size=(80, 60), **options):
        pixels = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
        content = io.BytesIO()
        Image.fromarray(pixels).resize(size).convert(mode).save(content, format, **options)
        return content.getvalue()

    return photo


@pytest.fixture(scope="session", autouse=True)
def tiny_encoder(tmp_path_factory):
    """A small random BERT that knows the sample's words, in place of the reader's default encoder."""
    folder, text = (
        tmp_path_factory.mktemp("encoder"),
        "".join(path.read_text() for path in sorted(SAMPLE.glob("*.csv"))),
    )
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*words(text), *ascii_lowercase})]
    pieces += [f"##{letter}" for letter in ascii_lowercase]
    transformers.BertTokenizer({piece: at for at, piece in enumerate(pieces)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), **sizes)).save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBTOOLS_ENCODER", str(folder))
        yield folder


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    model = transformers.TimmWrapperModel(transformers.TimmWrapperConfig(architecture="test_resnet")).train()
    for _ in range(40):  # batch statistics that fit its weights, as a trained network has
        model(torch.nn.functional.interpolate(torch.randn(16, 3, 2, 2), 32))
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session", autouse=True)
def tiny_vlm(tmp_path_factory):
    """A small random Idefics3, in place of the default vision-language model."""
    folder = save_tiny_vlm(tmp_path_factory.mktemp("vlm"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBTOOLS_VLM", folder)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def tiny_labeller(tmp_path_factory, tiny_encoder):
    """A small random SigLIP, in place of the default labeller."""
    folder = tmp_path_factory.mktemp("siglip")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config={**sizes, "vocab_size": len(tokenizer), "max_position_embeddings": 32},
        vision_config={**sizes, "image_size": 16, "patch_size": 8},
    )
    torch.manual_seed(0)
    transformers.SiglipModel(config).save_pretrained(folder)
    images = transformers.SiglipImageProcessor(size={"height": 16, "width": 16})
    transformers.SiglipProcessor(images, tokenizer).save_pretrained(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBTOOLS_LABELLER", str(folder))
        patch.setattr(labeller, "NAME_COUNT", 250)
        yield


@pytest.fixture
def import_table(workspace, write, photo):
    """Import rows of (photo's seed, question, answer, split) as a dataset with photos, and return their folder."""

    def import_table(name, rows, **options):
        lines = ["id,image,question,answers,split"]
        for number, (seed, *cells) in enumerate(rows):
            if seed >= 0:  # the others have no photo
                folder = write(f"{name}/{name}-{seed}.jpg", photo(seed)).parent
            lines.append(",".join([str(number), f"{name}-{seed}.jpg", *cells]))
        import_dataset(workspace, "table", write(f"{name}.csv", "\n".join(lines)), name=name, images=folder, **options)
        return folder

    return import_table


@pytest.fixture
def mirrors(server, dump, photo, monkeypatch):
    """Serves tiny stand-ins for the default downloads from `server`, and returns them by path."""
    files = {
        "/conceptnet.csv.gz": gzip.compress(dump("cat IsA animal", "cat Desires fish", "kite IsA toy").read_bytes())
    }
    page = "<page><title>Cat</title><revision><text>A cat is an animal. It may eat fish.</text></revision></page>"
    files["/simple.xml"] = f"<mediawiki>{page}</mediawiki>".encode()
    for split, subset, images in (("train", "train2014", range(1, 9)), ("test", "val2014", range(9, 12))):
        questions = [{"question_id": n, "image_id": n, "question": "What does this animal eat?"} for n in images]
        annotations = [
            {"question_id": n, "question_type": "eight", "answers": [{"answer": "fish"}] * 10} for n in images
        ]
        for name, content in zip(
            file_names(split), ({"questions": questions}, {"annotations": annotations}), strict=True
        ):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                archive.writestr(name, json.dumps(content))
            files[f"/okvqa/{name}.zip"] = packed.getvalue()
        files |= {f"/coco/{subset}/COCO_{subset}_{n:012}.jpg": photo(n) for n in images}
    server.respond = lambda request: request.send(files[request.path])
    for variable, path in {
        "CONCEPTNET": "conceptnet.csv.gz",
        "SIMPLE_WIKIPEDIA": "simple.xml",
        "OKVQA": "okvqa",
        "COCO": "coco",
    }.items():
        monkeypatch.setenv(f"KBTOOLS_{variable}_URL", f"{server.url}/{path}")
    return files
