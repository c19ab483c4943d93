"""Keep a vision-language model's image features, proposals and scores on disk, so that each is computed once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sql
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.schema import CreateTable

from kbtools.files.sql import KEYS, select_by_keys, transaction
from kbtools.runtime.pretrained import pin, revision_of
from kbtools.training.runtime import Runtime
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.precision import precision_of
from vqa_models.vlm.query import BEAMS, AnswerModel, Query

if TYPE_CHECKING:
    from vqa_models.vlm.model import VisionLanguageModel

CACHE_FILE = "vlm.sqlite"
ADAPTER_FILE = "adapter_model.safetensors"  # peft's name for it
ENGINE_VERSION = 3  # raise it when a change gives other proposals or scores for the same prompt

Item = TypeVar("Item")


def _table(name: str, value_type: type[sql.types.TypeEngine[Any]]) -> sql.Table:
    columns = sql.Column("key", sql.Text, primary_key=True), sql.Column("value", value_type, nullable=False)
    return sql.Table(name, sql.MetaData(), *columns)


_RESULTS = _table("results", sql.JSON)
_FEATURES = _table("image_features", sql.LargeBinary)


class ResultCache:
    """An SQLite file of results by key. Each is committed as it is made, and several processes can share the file."""

    def __init__(self, folder: str | Path) -> None:
        self._path = Path(folder) / CACHE_FILE

    def remember(
        self, keys: Sequence[str], items: Sequence[Item], compute: Callable[[list[Item]], Sequence[Any]]
    ) -> list[Any]:
        """Return each item's JSON result, stored under its key. `compute` gets the items that have none yet."""
        results = self.read(_RESULTS, list(keys)) if keys else {}
        if missing := {key: item for key, item in zip(keys, items, strict=True) if key not in results}:
            new_results = dict(zip(missing, compute(list(missing.values())), strict=True))
            self.write(_RESULTS, new_results)
            results |= new_results
        return [results[key] for key in keys]

    def read(self, table: sql.Table, keys: list[str]) -> dict[str, Any]:
        """Return the values of those keys that a table has."""
        with transaction(self._engine) as connection:
            rows = select_by_keys(connection, sql.select(table).where(table.c.key.in_(KEYS)), keys)
            return {row.key: row.value for row in rows}

    def write(self, table: sql.Table, values: dict[str, Any]) -> None:
        """Add values by key. One that another process has added meanwhile is kept."""
        rows = [{"key": key, "value": value} for key, value in values.items()]
        with transaction(self._engine) as connection:
            connection.execute(insert(table).on_conflict_do_nothing(), rows)

    @cached_property
    def _engine(self) -> sql.Engine:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        engine = sql.create_engine(sql.URL.create("sqlite", database=str(self._path)), poolclass=sql.NullPool)
        with transaction(engine) as connection:
            for table in (_RESULTS, _FEATURES):
                connection.execute(CreateTable(table, if_not_exists=True))
        return engine


class CachedModel(AnswerModel):
    """A `VisionLanguageModel` behind a `ResultCache`. The model is loaded at the first miss.

    Results are keyed by the photo's digest, the prompt, the model's revision, its adapter and the precision. A killed
    job loses one batch at most.

    Args:
        name: A Hugging Face id or a folder. If it is not pinned, its current revision is used.
        folder: Where to keep the cache, usually `workspace.cache`.
        runtime: The device and precision.
        adapter: The folder of a LoRA adapter for its language model.
    """

    def __init__(
        self, name: str, folder: str | Path, runtime: Runtime | None = None, adapter: Path | None = None
    ) -> None:
        self.name = pin(name)
        self._results = ResultCache(folder)
        self._runtime = runtime or Runtime()
        self._adapter = adapter
        self._adapter_digest = [hashlib.sha256((adapter / ADAPTER_FILE).read_bytes()).hexdigest()] if adapter else []

    @cached_property
    def model(self) -> VisionLanguageModel:
        """The model itself, which uses the cache only for image features."""
        from vqa_models.vlm.model import VisionLanguageModel

        return VisionLanguageModel(self.name, self._runtime, self._adapter, feature_cache=self)

    def propose_batch(self, queries: Sequence[Query], beams: int = BEAMS) -> list[list[Proposal]]:
        keys = [self._key(query, beams=beams) for query in queries]
        results = self._results.remember(keys, queries, lambda missing: self.model.propose_batch(missing, beams))
        return [[Proposal(*proposal) for proposal in proposals] for proposals in results]

    def score_batch(self, candidates: Sequence[tuple[Query, str]]) -> list[float]:
        keys = [self._key(query, candidate=answer) for query, answer in candidates]
        # In a lambda, so that the model is not loaded unless something is missing.
        return self._results.remember(keys, candidates, lambda missing: self.model.score_batch(missing))

    def get(self, digest: str) -> bytes | None:
        """Return a photo's stored image features."""
        key = self._hash(digest)
        return self._results.read(_FEATURES, [key]).get(key)

    def put(self, digest: str, features: bytes) -> None:
        """Store a photo's image features."""
        self._results.write(_FEATURES, {self._hash(digest): features})

    def _key(self, query: Query, **request: object) -> str:
        return self._hash(query.photo.digest, query.message, request, *self._adapter_digest)

    def _hash(self, *parts: object) -> str:
        model = [ENGINE_VERSION, revision_of(self.name), precision_of(self._runtime)]
        return hashlib.sha256(json.dumps([model, *parts]).encode()).hexdigest()
