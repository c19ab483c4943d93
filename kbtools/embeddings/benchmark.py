"""Train and score embeddings on a link-prediction benchmark: a folder of train, valid and test triples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np

from kbtools.conceptnet.terms import relation_name
from kbtools.conceptnet.triples import column_order, triple_rows
from kbtools.console.messages import setting
from kbtools.console.progress import log
from kbtools.embeddings.config import BENCHMARK_PRESETS, KgeConfig
from kbtools.errors import BadInput
from kbtools.files.streams import uncompressed_name
from kbtools.runtime.config import choose, override
from kbtools.training.runtime import Runtime
from kbtools.workspace import kinds
from kbtools.workspace.artifact import Recipe, Source
from kbtools.workspace.workspace import Stage, WorkspaceLike, as_workspace

SPLIT_FILE_PATTERNS = {"train": "train", "valid": "valid|validation|val|dev", "test": "test"}
MAX_VALIDATION_TRIPLES = 3000


class BenchmarkMetrics(TypedDict):
    """Filtered ranking metrics on a benchmark's test triples, from 0 to 1, and what training took."""

    mrr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    test_triples: int
    best_epoch: int
    seconds: float


class KgeTrainResult(BenchmarkMetrics):
    """The result of `kge_train`."""

    scorer: str
    concepts: int
    relations: int


def kge_train(
    workspace: WorkspaceLike,
    folder: str | Path,
    preset: str = "small",
    runtime: Runtime | None = None,
    columns: str | Sequence[str] | None = None,
    **settings: Any,
) -> KgeTrainResult:
    """Train embeddings on a link-prediction benchmark, and score the best validation epoch on every test triple.

    Args:
        workspace: Where to keep the result and checkpoints. Its own embeddings are left as they are.
        folder: Holds train.txt, valid.txt and test.txt.
        preset: "small" or "paper".
        runtime: The device and precision.
        columns: The order of the columns in files that have no header, such as "relation,head,tail".
        settings: Fields of `KgeConfig`.

    Returns:
        Filtered MRR and Hits@k, with the benchmark's size and the best epoch.
    """
    workspace = as_workspace(workspace)
    config = override(BENCHMARK_PRESETS[choose("preset", preset, BENCHMARK_PRESETS)], **settings)
    if config.text_init:
        raise BadInput(f"A benchmark's entities are ids, which have no text. Leave out {setting('text_init')}.")
    runtime = runtime or Runtime()
    paths = [_split_file(Path(folder), split) for split in SPLIT_FILE_PATTERNS]
    order = column_order(columns)
    concept_ids: dict[str, int] = {}
    relation_ids: dict[str, int] = {}
    splits = [_read_split(path, order, concept_ids, relation_ids) for path in paths]
    recipe_settings = config.recipe_settings() | {"bf16": runtime.uses_bf16}
    if order:
        recipe_settings["columns"] = order
    recipe = Recipe(kinds.KGE_BENCHMARK, recipe_settings, sources=[Source.of(path) for path in paths])

    def build(stage: Stage) -> BenchmarkMetrics:
        return _train_and_test(stage, config, splits, len(concept_ids), len(relation_ids), runtime)

    metrics = cast(BenchmarkMetrics, workspace.publish(recipe, build, distributed=True).metrics)
    return {"scorer": config.scorer, "concepts": len(concept_ids), "relations": len(relation_ids), **metrics}


def _train_and_test(
    stage: Stage, config: KgeConfig, splits: list[np.ndarray], num_concepts: int, num_relations: int, runtime: Runtime
) -> BenchmarkMetrics:
    from kbtools.embeddings.ranking import LinkRanking
    from kbtools.embeddings.training import new_task, train

    train_triples, valid_triples, test_triples = splits
    task = new_task(config, len(train_triples), num_concepts, num_relations, runtime)
    valid_sample = np.random.default_rng(0).permutation(valid_triples)[:MAX_VALIDATION_TRIPLES]
    validation = LinkRanking(valid_sample, np.concatenate([train_triples, valid_triples]), num_relations)
    model, fit_result = train(task, train_triples, runtime, stage.work, validation)
    fit_result.write_log(stage.out)
    metrics = LinkRanking(test_triples, np.concatenate(splits), num_relations).metrics(model)
    return BenchmarkMetrics(
        mrr=metrics["mrr"],
        hits_at_1=metrics["hits_at_1"],
        hits_at_3=metrics["hits_at_3"],
        hits_at_10=metrics["hits_at_10"],
        test_triples=len(test_triples),
        best_epoch=fit_result.epoch,
        seconds=fit_result.seconds,
    )


def _split_file(folder: Path, split: str) -> Path:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name one that holds train.txt, valid.txt and test.txt.")
    pattern = rf"({SPLIT_FILE_PATTERNS[split]})(\.txt|\.tsv|\.csv)?"
    found = sorted(path for path in folder.iterdir() if re.fullmatch(pattern, uncompressed_name(path)))
    if not found:
        raise BadInput(f"{folder} has no {split}.txt. Add it, with a head, a relation and a tail on each line.")
    if len({uncompressed_name(path) for path in found}) > 1:
        log.info("Of %s, reading the first", " and ".join(path.name for path in found))
    return found[0]


def _read_split(
    path: Path, order: list[str] | None, concept_ids: dict[str, int], relation_ids: dict[str, int]
) -> np.ndarray:
    """Read a split as ids [triples, 3], adding any new names to the two dictionaries."""
    triples = []
    false_triples = 0
    for row in triple_rows(path, order):
        # Benchmarks made for classifying triples mark the false ones with 0 or -1.
        if row.optional_number("weight", 1.0) <= 0:
            false_triples += 1
            continue
        start = concept_ids.setdefault(row.text("start"), len(concept_ids))
        end = concept_ids.setdefault(row.text("end"), len(concept_ids))
        name = relation_name(row.text("relation")).casefold()
        relation = relation_ids.setdefault(name, len(relation_ids))
        triples.append((start, relation, end))
    if false_triples:
        log.warning("%s: dropped %d triples whose weight of 0 or less marks them as false", path, false_triples)
    if not triples:
        raise BadInput(f"{path} holds no triples. Add a head, a relation and a tail on each line.")
    return np.array(triples, np.int32)
