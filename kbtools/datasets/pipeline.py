"""`import-dataset`."""

from pathlib import Path
from typing import Any

from kbtools.config import choose
from kbtools.datasets import aokvqa, clevr, okvqa, table, vqa
from kbtools.datasets.dataset import UNSPLIT, Splits, standard_splits, write_splits
from kbtools.errors import BadInput
from kbtools.files.streams import require_file
from kbtools.progress import log
from kbtools.records import LONGEST_QUESTION
from kbtools.workspace.artifact import Recipe, Source
from kbtools.workspace.workspace import Stage, Workspace, checked_name

# Each has find_files, read_split (clevr: read_annotated_split), COCO_SUBSETS and CREDIT.
OFFICIAL: dict[str, Any] = {"okvqa": okvqa, "vqa": vqa, "aokvqa": aokvqa, "clevr": clevr}


def import_dataset(
    workspace: Workspace,
    format: str,
    path: str | Path | None = None,
    name: str | None = None,
    images: str | Path | None = None,
) -> dict[str, Any]:
    """Store a folder of official files, or a table, under `name`, which defaults to the format's.

    Without a path, OK-VQA is downloaded. `images` is the folder in which `extract-features` will look.
    """
    format = choose("dataset format", format, [*OFFICIAL, "table"])
    name, reader = checked_name(name or format), OFFICIAL.get(format)
    if images is not None and not Path(images).is_dir():
        raise BadInput(f"{images} is not a folder. Name the folder that holds the photos.")
    if path is None and reader is not okvqa:
        raise BadInput(f"Only okvqa can be downloaded. Run: kbtools import-dataset {format} PATH")
    if path is None:
        files = okvqa.download_files(workspace.cache)
    else:
        files = reader.find_files(Path(path)) if reader else {UNSPLIT: [require_file(path)]}
    if reader is clevr and path and images is None and (Path(path) / "images").is_dir():
        images = Path(path) / "images"

    def build(stage: Stage) -> dict[str, Any]:
        if reader is clevr:
            annotations = clevr.Annotations()
            found = {split: clevr.read_annotated_split(each, annotations) for split, each in files.items()}
            annotations.write(stage.out)
        elif reader:
            found = {split: reader.read_split(each) for split, each in files.items()}
        else:
            found = table.read_questions(files[UNSPLIT][0])
        splits, read_as = standard_splits(found)
        subsets = {s: reader.COCO_SUBSETS[read_as[s]] for s in splits if reader and read_as[s] in reader.COCO_SUBSETS}
        return _store(stage, splits, str(path)) | {"coco_subsets": subsets}

    settings = {"format": format, "splits": list(files), "photos": images and str(Path(images).resolve())}
    sources = [Source.of(file) for each in files.values() for file in each]
    artifact = workspace.publish(
        Recipe("dataset", 1, settings, sources=sources, credit=reader.CREDIT if reader else ""), build
    )
    workspace.point("dataset", name, artifact)
    return {"dataset": name, "splits": artifact.metrics["splits"]}


def _store(stage: Stage, splits: Splits, source: str) -> dict[str, Any]:
    training, others = splits.get("train", []), [e for split in splits if split != "train" for e in splits[split]]
    if shared := {str(e.id) for e in training} & {str(e.id) for e in others}:
        raise BadInput(f"{source}: question {min(shared)} is in two splits. Give each question its own id.")
    if shared := {e.image for e in training} & {e.image for e in others}:
        log.warning("%d images, such as %s, are in the training split and in another", len(shared), min(shared))
    if long := next((e for e in training + others if len(e.question) > LONGEST_QUESTION), None):
        raise BadInput(f"{source}: question {long.id} is past the limit of {LONGEST_QUESTION} characters. Shorten it.")
    write_splits(stage.out, splits)
    used = {example.category for example in training + others if example.category}
    categories = [each for each in okvqa.CATEGORIES.values() if each in used]
    counts = {split: len(examples) for split, examples in splits.items()}
    return {"splits": counts, "categories": categories + sorted(used.difference(categories))}
