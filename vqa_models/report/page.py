"""`report`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np

from kbtools.evaluation.accuracy import percentage
from kbtools.evaluation.tables import FORMATS, format_table
from kbtools.files.durable import replacing
from kbtools.workspace.workspace import Workspace
from vqa_models.comparison import comparison, scored_runs, table_rows
from vqa_models.scoring import Scored

EXAMPLES = 4  # right ones, and as many wrong


def report(
    workspace: Workspace, runs: Sequence[str] = (), split: str = "test", output: str | Path = "report.html"
) -> dict[str, Any]:
    """Write a page about some runs (by default, all) that needs no other file and no network."""
    scored = scored_runs(workspace, runs, split)
    compared = comparison(workspace, scored)
    rows, details = table_rows(compared), [_details(workspace, each) for each in scored]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = environment.get_template("page.html").render(
        split=split,
        comparison=compared,
        rows=rows,
        downloads={suffix: f"data:text/plain;charset=utf-8,{quote(format_table(rows, suffix))}" for suffix in FORMATS},
        runs=details,
        credits=sorted({a.manifest["credit"] for each in scored for a in each.run.lineage()} - {""}),
    )
    with replacing(Path(output)) as draft:
        draft.write_text(page, encoding="utf-8")
    return {"file": str(output), "runs": [each.name for each in scored]}


def _details(workspace: Workspace, scored: Scored) -> dict[str, Any]:
    from kbtools.training.loop import METRICS_LOG
    from vqa_models.answerer import RunAnswerer

    answerer, run = RunAnswerer.open(workspace, scored.name), scored.run
    order, scores = np.random.default_rng(0).permutation(len(scored.examples)), np.array(scored.scores)
    shown = [*order[scores[order] > 0.5][:EXAMPLES], *order[scores[order] == 0][:EXAMPLES]]
    examples = [scored.examples[at] for at in shown]
    history = [json.loads(line) for line in (run.path / METRICS_LOG).read_text(encoding="utf-8").splitlines()]
    return {
        "name": scored.name,
        "settings": run.settings,
        "metrics": run.metrics,
        "curves": {key: [epoch[key] for epoch in history] for key in ("held_out_accuracy", "loss")},
        "answer_ceiling": percentage(answerer.answers.targets(scored.examples)[1].max(1)),
        "retrieval": run.input("articlenet").metrics if run.has_input("articlenet") else None,
        "examples": list(zip(examples, answerer.answer(examples, 1, explain=True), scores[shown], strict=True)),
    }
