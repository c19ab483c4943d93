"""Put new image content in use."""

from typing import Any

from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput
from kbtools.progress import log
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import CURRENT, Workspace


class Target:
    """The dataset that new image content is for: the one named, or the only one, or none yet."""

    def __init__(self, workspace: Workspace, name: str | None) -> None:
        self.workspace, self.is_named = workspace, name is not None
        self.dataset = Dataset.open(workspace, name) if name or workspace.names("dataset") else None
        self.images = {example.image for example in self.dataset.all_examples()} if self.dataset else set()

    def use(self, role: str, artifact: Artifact) -> dict[str, Any]:
        failed = [{"image": image, "problem": problem} for image, problem in artifact.metrics.get("failed", {}).items()]
        result = {"images": artifact.metrics["images"], "regions": artifact.metrics["regions"], "failed": failed}
        if self.dataset:
            name, missing = self.dataset.name, self._missing_from(artifact)
            if self.is_named and missing == len(self.images):
                raise BadInput(f"That input has none of {name}'s images. Check its ids, or name another --dataset.")
            earlier = self.workspace.lookup(role, name) or self.workspace.lookup(role)
            if earlier and not self.is_named and self._missing_from(earlier) < missing:
                log.warning(
                    "%s keeps its %s, which cover more of it. Add --dataset %s to replace them", name, role, name
                )
                self.workspace.point(role, name, earlier)
            else:
                if missing:
                    log.warning("%d of %s's %d images have no %s", missing, name, len(self.images), role)
                self.workspace.point(role, name, artifact)
                result |= {"dataset": name, "missing": missing}
        self.workspace.point(role, CURRENT, artifact)
        return result

    def _missing_from(self, artifact: Artifact) -> int:
        return len(self.images.difference(FeatureStore(artifact).rows))
