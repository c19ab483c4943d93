"""The one memory-mapped store of regions, boxes, labels and pixel vectors."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kbtools.errors import BadInput
from kbtools.files.arrays import map_array, write_array
from kbtools.vision.content import ImageContent
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace

NAMES_FILE, VECTORS_FILE = "names.json", "vectors.f16"
MISSING_LISTED = 50


def write_store(folder: Path, images: Iterable[ImageContent]) -> dict[str, Any]:
    """Pixel vectors go straight to disk, so memory holds only boxes and labels."""
    ids: list[str] = []
    names: dict[str, int] = {}
    parts: dict[str, list[Any]] = {"boxes": [], "scores": [], "labels": [], "tags": []}
    offsets, widths = [(0, 0)], set()
    with (folder / VECTORS_FILE).open("wb") as vectors:
        for content in images:
            ids.append(content.image)
            parts["boxes"].append(content.boxes)
            parts["scores"].append(content.scores)
            parts["labels"] += [names.setdefault(name, len(names)) for name in content.labels]
            parts["tags"] += [names.setdefault(name, len(names)) for name in content.tags]
            offsets.append((len(parts["labels"]), len(parts["tags"])))
            widths.add(0 if content.vectors is None else content.vectors.shape[1])
            if len(widths) > 1:
                raise BadInput(f"Image {content.image}'s vectors differ in width from the others'. Use one source.")
            if content.vectors is not None:
                vectors.write(content.vectors.astype("<f2").tobytes())
    for name in ("boxes", "scores"):
        write_array(folder / f"{name}.npy", np.concatenate(parts[name]), np.float32)
    for name in ("labels", "tags"):
        write_array(folder / f"{name}.npy", np.array(parts[name], np.int32))
    write_array(folder / "offsets.npy", np.array(offsets, np.int64))
    (folder / NAMES_FILE).write_text(json.dumps({"images": ids, "labels": list(names)}), encoding="utf-8")
    return {"images": len(ids), "regions": len(parts["labels"]), "vector_width": widths.pop()}


class FeatureStore:
    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        names = json.loads((artifact.path / NAMES_FILE).read_text(encoding="utf-8"))
        self.label_names: list[str] = names["labels"]
        self.rows: dict[str, int] = {image: row for row, image in enumerate(names["images"])}
        self.offsets, self.boxes, self.scores, self.labels, self.tags = (
            map_array(artifact.path / f"{name}.npy") for name in ("offsets", "boxes", "scores", "labels", "tags")
        )
        self.vector_width: int = artifact.metrics["vector_width"]
        self.vectors = None
        if self.vector_width:
            self.vectors = np.asarray(np.memmap(artifact.path / VECTORS_FILE, "<f2", "r")).reshape(
                -1, self.vector_width
            )

    @classmethod
    def open(cls, workspace: Workspace, dataset: str) -> "FeatureStore":
        """The features imported for a dataset, or else the latest ones."""
        return cls(workspace.lookup("features", dataset) or workspace.require("features"))

    def __contains__(self, image: str) -> bool:
        return image in self.rows

    def __getitem__(self, image: str) -> ImageContent:
        row = self.rows[image]
        regions, tags = map(slice, self.offsets[row], self.offsets[row + 1])
        return ImageContent(
            image,
            self.boxes[regions],
            self.scores[regions],
            tuple(self.label_names[label] for label in self.labels[regions].tolist()),
            tuple(self.label_names[tag] for tag in self.tags[tags].tolist()),
            None if self.vectors is None else self.vectors[regions],
        )

    def require(self, images: Iterable[str]) -> None:
        """Name the missing images all at once, before any long work."""
        if missing := [image for image in dict.fromkeys(images) if image not in self]:
            more = f" and {len(missing) - MISSING_LISTED:,} more" if len(missing) > MISSING_LISTED else ""
            raise BadInput(
                f"The image features lack {len(missing):,} of the images needed: "
                f"{', '.join(missing[:MISSING_LISTED])}{more}. Run kbtools import-features on a file that has them all."
            )
