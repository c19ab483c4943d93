"""The paths of gpu.py that run pretrained models, with random weights in the default models' configurations."""

import io
import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import patch

import numpy as np
import synthetic
import torch
import transformers
from gpu import Setup
from gpu_training import CPU, require_within, runtimes, without_tf32
from measure import seconds_of
from PIL import Image
from plain_vlm import Plain
from tokenizers import Tokenizer, models, pre_tokenizers

from kbtools.runtime.pretrained import quiet_transformers
from kbtools.training.checks import relative_error
from kbtools.training.runtime import Runtime
from kbtools.vision.extraction.image_models import GridBackbone, RegionDetector
from vqa_models.vlm import answers, decoding
from vqa_models.vlm.model import VisionLanguageModel
from vqa_models.vlm.precision import batch_size_of
from vqa_models.vlm.query import LazyPhoto, Query

LOG_PROB_TOLERANCES = {"fp32": 0.03, "bf16": 0.3}
FEATURE_TOLERANCES = {"fp32": 0.02, "bf16": 0.15}
# Random weights never end a reply, so both sides take this many steps: three tokens and an ending.
REPLY_TOKENS = 4

TEMPLATE = (
    "<s>{% for message in messages %}{{ message.role | capitalize }}:{% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}<end_of_utterance>{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
SPECIAL_TOKENS = ["<unk>", "<s>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
SIZE_NAMES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")


class MadeUpPhoto(LazyPhoto):
    """A JPEG file, decoded without `kbtools.vision.photos`, which needs more packages."""

    def load(self) -> Image.Image:
        return Image.open(io.BytesIO(self.read())).convert("RGB")


def made_up_photo(setup: Setup, seed: int) -> MadeUpPhoto:
    """Return smooth noise of COCO's usual size."""
    pixels = np.random.default_rng(seed).integers(256, size=(30, 40, 3), dtype=np.uint8)
    content = io.BytesIO()
    Image.fromarray(pixels).resize((64, 48) if setup.is_toy else (640, 480)).save(content, "JPEG")
    return MadeUpPhoto(str(seed), "a made-up photo", content.getvalue)


def made_up_queries(setup: Setup, seeds: range) -> list[Query]:
    """Return questions of about OK-VQA's lengths, each about a photo of its own."""
    rng = np.random.default_rng(seeds.start)
    return [Query(made_up_photo(setup, seed), " ".join(synthetic.words(rng, 6 + seed % 7, 50))) for seed in seeds]


@cache
@quiet_transformers()
def save_vlm(setup: Setup) -> str:
    """Save a model of SmolVLM-500M's sizes, whose tokens are made-up words, and return its folder."""
    vocabulary_size, side, text_sizes, vision_sizes = 49_280, 512, (960, 2560, 32, 15), (768, 3072, 12, 12)
    if setup.is_toy:
        vocabulary_size, side, text_sizes, vision_sizes = 100, 128, (30, 32, 2, 5), (16, 16, 1, 2)
    tokens = [*SPECIAL_TOKENS, ".", *synthetic.WORDS][:vocabulary_size]
    by_word = Tokenizer(models.WordLevel({token: at for at, token in enumerate(tokens)}, "<unk>"))
    by_word.pre_tokenizer = pre_tokenizers.Whitespace()
    by_word.add_special_tokens(SPECIAL_TOKENS)
    names = {"unk_token": "<unk>", "pad_token": "<unk>", "bos_token": "<s>", "eos_token": "<end_of_utterance>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=by_word, **names)
    images = transformers.Idefics3ImageProcessor(size={"longest_edge": 4 * side}, max_image_size={"longest_edge": side})
    processor = transformers.Idefics3Processor(images, tokenizer, (side // 64) ** 2, chat_template=TEMPLATE)
    text = {"model_type": "llama", "vocab_size": vocabulary_size, "num_key_value_heads": 5, "pad_token_id": 0}
    config = transformers.Idefics3Config(
        text_config=dict(zip(SIZE_NAMES, text_sizes, strict=True)) | text,
        vision_config=dict(zip(SIZE_NAMES, vision_sizes, strict=True)) | {"image_size": side, "patch_size": 16},
        image_token_id=SPECIAL_TOKENS.index("<image>"),
        scale_factor=4,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    folder = setup.folder / "vlm"
    transformers.AutoModelForImageTextToText.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def with_fixed_replies(function):
    """Keep every beam for `REPLY_TOKENS` steps, and merge answers unstemmed, since the stemmer is another package."""
    function = patch.multiple(decoding, MAX_ANSWER_TOKENS=REPLY_TOKENS, MIN_BEAM_RATIO=0)(function)
    return patch.object(answers, "stem_answer", str)(function)


@with_fixed_replies
@without_tf32()
def check_vlm(setup: Setup) -> str:
    """Compare a batch's proposals, and its scores for given answers, by their log-probabilities."""
    queries = made_up_queries(setup, range(3))
    candidates = [(query, " ".join(synthetic.WORDS[at : 2 * at])) for query in queries for at in (1, 2, 3)]

    def run(runtime: Runtime) -> tuple[dict[tuple[int, str], float], list[float]]:
        model = VisionLanguageModel(save_vlm(setup), runtime)
        batch = model.propose_batch(queries)
        proposals = {(at, answer): probability for at, each in enumerate(batch) for answer, probability in each}
        return proposals, model.score_batch(candidates)

    expected_proposals, expected_scores = run(CPU)
    notes = []
    for runtime in runtimes(setup):
        proposals, scores = run(runtime)
        shared = proposals.keys() & expected_proposals.keys()  # near ties may fall either way
        assert 2 * len(shared) > len(expected_proposals), f"{runtime.precision} proposes other answers"
        pairs = [(proposals[key], expected_proposals[key]) for key in shared]
        error = max(abs(math.log(ours / cpus)) for ours, cpus in [*pairs, *zip(scores, expected_scores, strict=True)])
        require_within(LOG_PROB_TOLERANCES[runtime.precision], error, f"{runtime.precision} log-probabilities")
        notes.append(f"{runtime.precision}: log-probabilities {error:.1e}")
    return "; ".join(notes)


@with_fixed_replies
@quiet_transformers()
def vlm_speed(setup: Setup) -> float:
    """Return how many times as many questions a second `propose_batch` answers as plain transformers does."""
    runtime = Runtime(setup.device)
    ours = VisionLanguageModel(save_vlm(setup), runtime)
    assert decoding.supports_tree_decoding(ours.model), "this transformers is older than kbtools needs"
    size = batch_size_of(runtime)
    warm_up, *batches = (made_up_queries(setup, range(at * size, (at + 1) * size)) for at in range(4))
    ours.propose_batch(warm_up)
    our_seconds = seconds_of(lambda: [ours.propose_batch(batch) for batch in batches]) / len(batches)
    plain = Plain(save_vlm(setup), setup.device, torch.bfloat16 if runtime.uses_bf16 else torch.float32)
    plain.answer(warm_up[0], REPLY_TOKENS)
    return seconds_of(lambda: [plain.answer(query, REPLY_TOKENS) for query in batches[0]]) / our_seconds


@cache
@quiet_transformers()
def save_image_models(setup: Setup) -> tuple[str, str]:
    """Save a DETR and a ResNet-50, and return their folders."""
    resnet, detr, side = {}, {}, 800
    if setup.is_toy:
        resnet = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
        detr = {"d_model": 32, "num_queries": 12, "encoder_layers": 1, "decoder_layers": 1}
        side = 64
    torch.manual_seed(0)
    stem = transformers.ResNetConfig(**resnet, out_features=["stage4"])
    detector = transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=stem, num_labels=91, **detr))
    backbone = transformers.ResNetForImageClassification(transformers.ResNetConfig(**resnet, num_labels=1000))
    processor = transformers.DetrImageProcessor(size={"shortest_edge": side, "longest_edge": side * 5 // 3})
    for name, model in (("detector", detector), ("backbone", backbone)):
        model.save_pretrained(setup.folder / name)
        processor.save_pretrained(setup.folder / name)
    return str(setup.folder / "detector"), str(setup.folder / "backbone")


def load_image_models(setup: Setup, runtime: Runtime) -> list[RegionDetector | GridBackbone]:
    detector, backbone = save_image_models(setup)
    return [RegionDetector(detector, runtime), GridBackbone(backbone, 2 if setup.is_toy else 7, runtime)]


@without_tf32()
def check_extraction(setup: Setup) -> str:
    """Compare the detector's and the backbone's logits. Which regions come top is all but a tie in a random model."""
    photos = [made_up_photo(setup, seed).load() for seed in range(2)]

    def logits(runtime: Runtime) -> list[torch.Tensor]:
        outputs = []
        for model in load_image_models(setup, runtime):
            pixels = np.stack([model.preprocess(photo) for photo in photos])
            assert all(np.isfinite(content.vectors).all() for content in model.run(pixels)), "a vector is not finite"
            outputs.append(model.forward(pixels).logits)
        return outputs

    expected = logits(CPU)
    notes = []
    for runtime in runtimes(setup):
        error = max(relative_error([ours], [cpus]) for ours, cpus in zip(logits(runtime), expected, strict=True))
        require_within(FEATURE_TOLERANCES[runtime.precision], error, f"{runtime.precision} logits")
        notes.append(f"{runtime.precision}: logits {error:.1e}")
    return "; ".join(notes)


def extraction_speed(setup: Setup) -> float:
    """Return the photos a second that are decoded in threads and go through both models. Nothing is stored."""
    photos = [made_up_photo(setup, seed) for seed in range(4 if setup.is_toy else 512)]

    def run(model: RegionDetector | GridBackbone, count: int) -> None:
        with ThreadPoolExecutor() as pool:
            inputs = pool.map(lambda photo: model.preprocess(photo.load()), photos[:count])
            for start in range(0, count, model.batch_size):
                model.run(np.stack([next(inputs) for _ in range(min(model.batch_size, count - start))]))

    seconds = 0.0
    for model in load_image_models(setup, Runtime(setup.device)):
        run(model, min(model.batch_size, len(photos)))
        seconds += seconds_of(lambda model=model: run(model, len(photos)))
    return len(photos) / seconds
