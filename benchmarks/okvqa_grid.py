"""Every model and ablation on OK-VQA at the small preset, as the tables in docs/results.md.

Usage: okvqa_grid.py WORKSPACE GLOVE_FILE [RUN ...]   Finished runs are skipped.
"""

import sys

from kbtools.datasets.okvqa import CATEGORIES
from kbtools.evaluation.tables import format_table
from kbtools.workspace.workspace import Workspace
from vqa_models.comparison import compare, table_rows
from vqa_models.pipeline import vqa_train

BOTH = "kge,articlenet"
ORACLES = [f"{model}-{knowledge}/AN oracle" for model in ("ban", "mutan") for knowledge in ("none", "kge")]
CODES = dict(
    zip(CATEGORIES.values(), ["VT", "BCP", "OMC", "SR", "CF", "GHLC", "PEL", "PA", "ST", "WC", "Other"], strict=True)
)


def experiments(glove: str) -> dict[str, dict]:
    kc = {"model": "mcan-kc", "knowledge": "kge", "captions": "labels", "word_vectors": glove}
    ccan = {"model": "ccan", "knowledge": "kge"}
    return {
        **{
            f"{model}-{knowledge.replace(',', '-')}": {"model": model, "knowledge": knowledge}
            for model in ("ban", "mutan")
            for knowledge in ("none", "kge", "articlenet", BOTH)
        },
        "ban-shuffled": {"model": "ban", "knowledge": BOTH, "control": "shuffled"},
        **{f"mutan-kge-{n}pc": {"model": "mutan", "knowledge": "kge", "train_fraction": n / 100} for n in (10, 25, 50)},
        "q-only-kge": {"model": "q-only", "knowledge": "kge"},
        "mlp-kge": {"model": "mlp", "knowledge": "kge"},
        "mcan-glove": {"model": "mcan", "word_vectors": glove},
        "mcan-kc": kc,
        "mcan-kc-no-kge": kc | {"knowledge": "none"},
        "mcan-kc-random": kc | {"knowledge": "none", "random_table": True},
        "mcan-kc-no-captions": kc | {"captions": "none"},
        "mcan-kc-shuffled": kc | {"control": "shuffled"},
        "ccan": ccan,
        **{f"ccan-model{n}": ccan | {"ablation": n} for n in range(1, 5)},
        **{f"ccan-{loss}": ccan | {"loss": loss} for loss in ("bce", "sampled-ce")},
    }


def main(workspace: Workspace, glove: str, chosen: list[str]) -> None:
    runs = experiments(glove)
    for name in chosen or runs:
        result = vqa_train(workspace, name=name, **runs[name])
        print(name, result["accuracy"], result["training"], file=sys.stderr, flush=True)
    table = table_rows(compare(workspace, chosen or list(runs)))
    headings = {"Run": "Run", "Accuracy": "All", **CODES}
    rows = [row for row in table if row["Run"] in runs or row["Run"] in ORACLES]
    print(format_table([{heading: row.get(key) for key, heading in headings.items()} for row in rows], ".md"))


if __name__ == "__main__":
    main(Workspace(sys.argv[1]), sys.argv[2], sys.argv[3:])
