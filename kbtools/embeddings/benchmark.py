"""Standard link-prediction benchmarks: a folder with train, valid and test triples."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kbtools.conceptnet.triples import TRIPLE_COLUMNS
from kbtools.config import choose, override
from kbtools.embeddings.config import BENCHMARK_PRESETS, KgeConfig
from kbtools.errors import BadInput
from kbtools.files.streams import plain_name
from kbtools.files.tables import read_plain_table
from kbtools.training.runtime import Runtime
from kbtools.workspace.artifact import Recipe, Source
from kbtools.workspace.workspace import Stage, Workspace

SPLITS = {"train": "train", "valid": "valid|validation|val|dev", "test": "test"}
VALIDATION_TRIPLES = 3000


def kge_train(
    workspace: Workspace, folder: str | Path, preset: str = "small", runtime: Runtime | None = None, **settings: Any
) -> dict[str, Any]:
    """Filtered metrics on every test triple, at the best epoch on the validation triples.

    `settings` are fields of `KgeConfig`. The workspace's own embeddings are left as they are.
    """
    config, runtime = (
        override(BENCHMARK_PRESETS[choose("preset", preset, BENCHMARK_PRESETS)], **settings),
        runtime or Runtime(),
    )
    paths = [_split_file(Path(folder), split) for split in SPLITS]
    concepts: dict[str, int] = {}
    relations: dict[str, int] = {}
    splits = [_read_split(path, concepts, relations) for path in paths]
    described = asdict(config) | {"bf16": runtime.uses_bf16}
    recipe = Recipe("kge-benchmark", 1, described, sources=[Source.of(path) for path in paths])
    result = workspace.publish(
        recipe, lambda stage: _run(stage, config, splits, len(concepts), len(relations), runtime), together=True
    )
    return {"scorer": config.scorer, "concepts": len(concepts), "relations": len(relations), **result.metrics}


def _run(
    stage: Stage, config: KgeConfig, splits: list[np.ndarray], concepts: int, relations: int, runtime: Runtime
) -> dict[str, Any]:
    from kbtools.embeddings.ranking import LinkRanking
    from kbtools.embeddings.training import new_task, train

    training, validation, test = splits
    task = new_task(config, len(training), concepts, relations, runtime)
    sample = np.random.default_rng(0).permutation(validation)[:VALIDATION_TRIPLES]
    model, fitted = train(
        task, training, runtime, stage.work, LinkRanking(sample, np.concatenate(splits[:2]), relations)
    )
    fitted.write_log(stage.out)
    ranking = LinkRanking(test, np.concatenate(splits), relations)
    metrics = ranking.metrics(model)
    return metrics | {"test_triples": len(test), "best_epoch": fitted.epoch, "seconds": fitted.seconds}


def _split_file(folder: Path, split: str) -> Path:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name one that holds train.txt, valid.txt and test.txt.")
    pattern = rf"({SPLITS[split]})(\.txt|\.tsv|\.csv)?"
    found = sorted(path for path in folder.iterdir() if re.fullmatch(pattern, plain_name(path)))
    if not found:
        raise BadInput(f"{folder} has no {split}.txt. Add it, with a head, a relation and a tail on each line.")
    return found[0]


def _read_split(path: Path, concepts: dict[str, int], relations: dict[str, int]) -> np.ndarray:
    triples = []
    for row in read_plain_table(path, TRIPLE_COLUMNS):
        start, end = (concepts.setdefault(row.text(column), len(concepts)) for column in ("start", "end"))
        triples.append((start, relations.setdefault(row.text("relation"), len(relations)), end))
    if not triples:
        raise BadInput(f"{path} holds no triples. Add a head, a relation and a tail on each line.")
    return np.array(triples, np.int32)
