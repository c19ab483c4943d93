"""The `report` command: scores, training curves and example answers on one HTML page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired
from urllib.parse import quote

import jinja2

from kbtools.evaluation.metrics import SkippedNote
from kbtools.evaluation.tables import FORMATS, format_table
from kbtools.runtime.config import as_list
from kbtools.training.runtime import Runtime
from kbtools.workspace.outputs import output_file
from kbtools.workspace.workspace import Workspace, WorkspaceLike, as_workspace
from vqa_models.comparison import Comparison, comparison, table_rows
from vqa_models.report.bars import accuracy_bars
from vqa_models.report.sections import build_sections, limit_headings
from vqa_models.report.thumbnails import thumbnails
from vqa_models.scored_predictions import ScoredSplit, score_on_split


class ReportResult(SkippedNote):
    """The `file` that `report` wrote, and the names of the `runs` in it. Its other keys are as in `compare`."""

    file: str
    runs: list[str]
    metric: str
    skipped_as_seen: NotRequired[int]


def report(
    workspace: WorkspaceLike = None,
    runs: str | Path | Sequence[str | Path] = (),
    split: str = "test",
    output: str | Path = "report.html",
    dataset: str | None = None,
    runtime: Runtime | None = None,
    column: str | None = None,
    replace: bool = False,
    skip_seen: bool = False,
) -> ReportResult:
    """Write one HTML page about runs and prediction files, which needs no other file and no network.

    Args:
        workspace: The workspace, or its path.
        runs: Names of runs and paths of prediction files, as in `compare`.
        split: The split to score.
        output: The file to write.
        dataset: The dataset to score on, as in `compare`.
        runtime: The device and precision to answer with.
        column: The column of a prediction table that holds the answers.
        replace: Whether to overwrite a file that `report` did not write.
        skip_seen: Whether to leave out the questions whose image a run was trained on.

    Returns:
        The `file`, the names of its `runs`, the `metric`, and how many questions were left out, if any.
    """
    workspace = as_workspace(workspace)
    with output_file(workspace, output, "report", replace) as draft:
        scored = score_on_split(workspace, as_list(runs), split, dataset, runtime, column, skip_seen)
        compared = comparison(workspace, scored)
        draft.write_text(_render(workspace, scored, compared, split, runtime), encoding="utf-8")
    names = [predictions.name for predictions in scored.predictions]
    result = ReportResult(file=str(output), runs=names, metric=compared["metric"])
    for key in ("skipped", "note", "skipped_as_seen"):
        if key in compared:
            result[key] = compared[key]
    return result


def _render(
    workspace: Workspace, scored: ScoredSplit, compared: Comparison, split: str, runtime: Runtime | None
) -> str:
    """Return the page's HTML."""
    sections, sources = build_sections(workspace, scored, runtime)
    rows = table_rows(compared)
    downloads = {suffix: f"data:text/plain;charset=utf-8,{quote(format_table(rows, suffix))}" for suffix in FORMATS}
    images = {each.example.image for section in sections for each in section["examples"]}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(
        split=split,
        dataset=scored.dataset,
        comparison=compared,
        downloads=downloads,
        groups=accuracy_bars(scored),
        sections=sections,
        limit_headings=limit_headings(sections),
        photos=thumbnails(workspace, scored.dataset, images),
        credits=sorted({artifact.manifest["credit"] for artifact in sources} - {""}),
    )
