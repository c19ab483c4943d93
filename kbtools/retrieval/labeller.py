"""Label photos with an open-vocabulary model, SigLIP (Zhai et al. 2023), over the graph's own concepts."""

import json
import os
from collections.abc import Sequence
from zlib import crc32

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from indexes.vectors import l2_normalize
from kbtools.console.progress import progress
from kbtools.errors import BadInput
from kbtools.files.arrays import mmap_array, write_array
from kbtools.files.durable import atomic_write
from kbtools.retrieval.indexing import build_on_first_use
from kbtools.retrieval.label_names import label_names
from kbtools.runtime.pretrained import from_pretrained, pin
from kbtools.training.runtime import Runtime
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Artifact, Recipe
from kbtools.workspace.workspace import Stage, Workspace

DEFAULT_LABELLER = "google/siglip-base-patch16-224"
PROMPT = "a photo of a {}."
NAME_COUNT = 2000
PRIOR_WEIGHT = 0.01
PRIOR_RANK_OFFSET = 80
MAX_LABELS = 30
PERSON_MAX_RANK = 150
TEXT_BATCH_SIZE = 32
NAMES_FILE = "names.json"
VECTORS_FILE = "vectors.npy"


class PhotoLabeller:
    """Names what a photo shows. The names' text vectors are encoded on first use, and kept in the workspace.

    Args:
        workspace: Where the text vectors are kept.
        graph: The graph whose concepts are the names. Without one, they are COCO's and ImageNet's classes.
        runtime: The device and precision.
        model: A SigLIP model's Hugging Face id or folder. Default: $KBTOOLS_LABELLER, else `DEFAULT_LABELLER`.
    """

    def __init__(
        self, workspace: Workspace, graph: Artifact | None, runtime: Runtime | None = None, model: str | None = None
    ) -> None:
        self.runtime = (runtime or Runtime()).for_inference()
        self.model_name = pin(model or os.environ.get("KBTOOLS_LABELLER") or DEFAULT_LABELLER)
        dtype = torch.bfloat16 if self.runtime.uses_bf16 else torch.float32
        self.model = from_pretrained(AutoModel, self.model_name, dtype=dtype).to(self.runtime.torch_device).eval()
        if not hasattr(self.model, "get_text_features"):
            raise BadInput(f"{self.model_name} cannot compare photos with text. Name a SigLIP model.")
        self.processor = from_pretrained(AutoProcessor, self.model_name)
        settings = {"model": self.model_name, "prompt": PROMPT, "names": NAME_COUNT}
        recipe = Recipe(kinds.LABEL_INDEX, settings, {"graph": graph} if graph else {})
        self.index = build_on_first_use(workspace, recipe, lambda stage: self._build(stage, workspace, graph))
        self.names, self.vectors = _read_index(self.index)
        self.model.text_model = None  # half of the weights, and not needed again
        # Common things come first among the names, and should win over an obscure name that fits about as well.
        self.priors = -PRIOR_WEIGHT * np.log(np.arange(len(self.names)) + PRIOR_RANK_OFFSET)

    def label(self, photos: Sequence[Image.Image]) -> list[tuple[str, ...]]:
        """Return each photo's labels, surest first."""
        return [self.nearest_names(vector) for vector in self.encode_photos(photos)]

    def nearest_names(self, photo_vector: np.ndarray) -> tuple[str, ...]:
        """Return the names nearest to a photo's vector [D]."""
        # A few thousand rows take a millisecond to scan, which is less than a call to faiss in its own process.
        scores = self.vectors @ photo_vector + self.priors
        ranked = [self.names[row] for row in np.argsort(-scores, kind="stable")[:PERSON_MAX_RANK]]
        labels = ranked[:MAX_LABELS]
        # Captions name what people do and wear, so a photo of them is only loosely like the word itself.
        if "person" in ranked[MAX_LABELS:]:
            labels.append("person")
        return tuple(labels)

    @torch.inference_mode()
    def encode_photos(self, photos: Sequence[Image.Image]) -> np.ndarray:
        """Return unit vectors [B, D]."""
        inputs = self.processor(images=list(photos), return_tensors="pt").to(self.model.device, self.model.dtype)
        return l2_normalize(self.model.get_image_features(**inputs).pooler_output.float().cpu().numpy())

    @torch.inference_mode()
    def _encode_names(self, names: Sequence[str]) -> np.ndarray:
        """Return unit vectors [B, D]."""
        # SigLIP reads its padding and pools the last position, so shorter padding gives other vectors.
        length = self.model.config.text_config.max_position_embeddings
        prompts = [PROMPT.format(name) for name in names]
        tokens = self.processor.tokenizer(prompts, padding="max_length", max_length=length, truncation=True)
        input_ids = torch.tensor(tokens["input_ids"], device=self.model.device)
        return l2_normalize(self.model.get_text_features(input_ids=input_ids).pooler_output.float().cpu().numpy())

    def _build(self, stage: Stage, workspace: Workspace, graph: Artifact | None) -> dict[str, int]:
        names = label_names(graph, NAME_COUNT)
        vectors = self._earlier_vectors(workspace)
        missing = [name for name in names if name not in vectors]
        with progress("Encoding label names", len(missing), " names") as bar:
            for start in range(0, len(missing), TEXT_BATCH_SIZE):
                batch = missing[start : start + TEXT_BATCH_SIZE]
                shard = stage.work / f"{crc32(json.dumps(batch).encode())}.npy"
                if not shard.exists():
                    with atomic_write(shard) as draft:
                        write_array(draft, self._encode_names(batch))
                vectors.update(zip(batch, np.load(shard), strict=True))
                bar.update(len(batch))
        (stage.out / NAMES_FILE).write_text(json.dumps(names), encoding="utf-8")
        write_array(stage.out / VECTORS_FILE, np.stack([vectors[name] for name in names]))
        return {"names": len(names), "encoded": len(missing)}

    def _earlier_vectors(self, workspace: Workspace) -> dict[str, np.ndarray]:
        """Return the vectors that were encoded for earlier graphs, which have most of the same names."""
        vectors: dict[str, np.ndarray] = {}
        for artifact_id in workspace.stored_ids(f"{kinds.LABEL_INDEX.name}/*"):
            earlier = Artifact.open(workspace.artifacts / artifact_id)
            if (earlier.settings["model"], earlier.settings["prompt"]) == (self.model_name, PROMPT):
                vectors.update(zip(*_read_index(earlier), strict=True))
        return vectors


def _read_index(index: Artifact) -> tuple[list[str], np.ndarray]:
    return json.loads((index.path / NAMES_FILE).read_text(encoding="utf-8")), mmap_array(index.path / VECTORS_FILE)
