"""Label photos for retrieval, each one once."""

import json
from functools import cached_property
from typing import TYPE_CHECKING

from cachetools import LRUCache

from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace
from vqa_models.vlm.cache import ResultCache
from vqa_models.vlm.query import LazyPhoto

if TYPE_CHECKING:
    from kbtools.retrieval.labeller import PhotoLabeller

REMEMBERED_PHOTOS = 1024


class CachedLabeller:
    """A `PhotoLabeller` that is loaded on first use, and remembers its labels in memory and in any `cache`."""

    def __init__(
        self, workspace: Workspace, graph: Artifact | None, runtime: Runtime, cache: ResultCache | None
    ) -> None:
        self._workspace = workspace
        self._graph = graph and graph.find("graph")
        self._runtime = runtime
        self._cache = cache
        self._labels: LRUCache[str, tuple[str, ...]] = LRUCache(REMEMBERED_PHOTOS)

    def __call__(self, photo: LazyPhoto) -> tuple[str, ...]:
        """Name what a photo shows, surest first."""
        if photo.digest not in self._labels:
            if self._cache is None:
                [labels] = self._label([photo])
            else:
                key = json.dumps(["labels", self.labeller.index.id, self._runtime.uses_bf16, photo.digest])
                [labels] = self._cache.remember([key], [photo], self._label)
            self._labels[photo.digest] = tuple(labels)
        return self._labels[photo.digest]

    @cached_property
    def labeller(self) -> "PhotoLabeller":
        """The model itself."""
        from kbtools.retrieval.labeller import PhotoLabeller

        return PhotoLabeller(self._workspace, self._graph, self._runtime)

    def _label(self, photos: list[LazyPhoto]) -> list[tuple[str, ...]]:
        return self.labeller.label([photo.load() for photo in photos])
