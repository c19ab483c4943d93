"""Made-up inputs of any size, in the published layouts. They are for timing and for tests, and mean nothing."""

import bz2
import gzip
import json
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

WORDS = ["".join(each) for each in product("bdfgklmnprtvz", "aiou", "bdfgklmnprtvz", "aiou", "bdgklmnprt", "ao")]
RELATIONS = ["IsA", "UsedFor", "AtLocation", "HasA", "RelatedTo"]
COLOURS = {"red": "#c22", "blue": "#23c", "green": "#282"}


def words(rng: np.random.Generator, count: int, among: int) -> list[str]:
    """The first words are the commonest."""
    return [WORDS[int(each)] for each in min(among, len(WORDS)) * rng.random(count) ** 3]


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix, open)(path, "wt", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def triples(count: int, seed: int = 0) -> list[tuple[str, str, str]]:
    rng = np.random.default_rng(seed)
    return list(
        zip(words(rng, count, count // 4), rng.choice(RELATIONS, count), words(rng, count, count // 4), strict=True)
    )


def dump(path: Path, edges: int) -> Path:
    """As in the real one, nine lines in ten are in another language."""
    details = json.dumps({"dataset": "/d/made_up", "license": "cc:by/4.0", "sources": [], "weight": 1.0})
    ends = (
        (f"/r/{r}", f"/c/{tongue}/{a}", f"/c/{tongue}/{b}")
        for a, r, b in triples(edges)
        for tongue in ["en"] + ["fr"] * 9
    )
    return write_lines(path, ("\t".join([f"/a/[{'/,'.join(each)}/]", *each, details]) for each in ends))


def articles(path: Path, count: int) -> Path:
    rng = np.random.default_rng(1)

    def page(number: int) -> str:
        text = " ".join(
            f"The [[{first}]] is {' '.join(rest)}." for first, *rest in (words(rng, 14, 5000) for _ in range(10))
        )
        return f"<page><title>{WORDS[number]}</title><ns>0</ns><revision><text>{text}</text></revision></page>"

    return write_lines(path, ["<mediawiki>", *map(page, range(count)), "</mediawiki>"])


def questions(folder: Path, count: int) -> dict[str, Path]:
    """A table of questions, with objects, captions and predictions for it."""
    rng = np.random.default_rng(2)
    labels = [words(rng, 8, 500) for _ in range(count)]
    asked = (f"{at},{at},What is {' '.join(words(rng, 5, 2000))}?,{each[0]}" for at, each in enumerate(labels))
    boxes = [[{"label": label, "box": [at, at, 200, 300]} for at, label in enumerate(each)] for each in labels]
    captions = [{"image_id": at, "caption": " ".join(each)} for at, each in enumerate(labels)]
    contents = {
        "questions.csv": ["question_id,image,question,answer", *asked],
        "objects.jsonl": [json.dumps({"image_id": at, "objects": each}) for at, each in enumerate(boxes)],
        "captions.json": [json.dumps(captions)],
    }
    return {name.partition(".")[0]: write_lines(folder / name, lines) for name, lines in contents.items()}


def photo_questions(folder: Path, count: int) -> Path:
    """A table of questions, two about each photo, with the photos beside it. Half of them are for testing."""
    rng = np.random.default_rng(4)
    rows = ["question_id,image,question,answer,split"]
    for at in range(count):
        if at % 2 == 0:
            _scene(folder / f"{at // 2}.png", rng)
        split = "train" if at // 2 % 2 else "test"
        rows.append(f"{at},{at // 2}.png,What is {' '.join(words(rng, 5, 2000))}?,{words(rng, 1, 50)[0]},{split}")
    return write_lines(folder / "questions.csv", rows)


def text_pairs(path: Path, count: int) -> Path:
    """The input of `graph subgraph`."""
    rng = np.random.default_rng(5)
    pairs = ({"from": f"What is {' '.join(words(rng, 5, 2000))}?", "to": words(rng, 1, 2000)[0]} for _ in range(count))
    return write_lines(path, map(json.dumps, pairs))


def candidates(path: Path, question_ids: Iterable[int | str]) -> Path:
    """The input of `rerank`."""
    rng = np.random.default_rng(6)

    def line(question_id: int | str) -> str:
        answers = dict.fromkeys(words(rng, 5, 500))
        listed = [{"answer": answer, "score": 0.5**rank} for rank, answer in enumerate(answers, 1)]
        return json.dumps({"question_id": question_id, "candidates": listed})

    return write_lines(path, map(line, question_ids))


def clevr(folder: Path, pictures: int) -> Path:
    """Flat discs and squares of three colours, in CLEVR's layout. A fifth of the pictures are for validation."""
    rng = np.random.default_rng(3)
    for split, count in (("train", pictures), ("val", max(1, pictures // 5))):
        scenes = [_scene(folder / "images" / split / f"{split}_{at}.png", rng) for at in range(count)]
        asked = [question for scene in scenes for question in _questions_about(scene)]
        for kind, listed in (("scenes", scenes), ("questions", asked)):
            write_lines(folder / kind / f"CLEVR_{split}_{kind}.json", [json.dumps({kind: listed})])
    return folder


def _scene(path: Path, rng: np.random.Generator) -> dict:
    picture, objects = Image.new("RGB", (480, 320), "#888"), []
    for place, colour in enumerate(rng.permutation(list(COLOURS))[: rng.integers(1, 4)]):
        x, y, shape = (
            80 + 150 * place + int(rng.integers(30)),
            int(rng.integers(70, 250)),
            rng.choice(["cube", "sphere"]),
        )
        pen = ImageDraw.Draw(picture)
        (pen.rectangle if shape == "cube" else pen.ellipse)((x - 36, y - 36, x + 36, y + 36), COLOURS[colour])
        labels = {"color": colour, "shape": shape, "size": "large", "material": "rubber"}
        objects.append(labels | {"pixel_coords": [x, y, 10], "3d_coords": [0, 0, 0.7]})
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    left = [list(range(at)) for at in range(len(objects))]
    return {"image_filename": path.name, "objects": objects, "relationships": {"left": left}}


def _questions_about(scene: dict) -> Iterable[dict]:
    def question(text: str, answer: object, *calls: str) -> dict:
        steps = [call.split() for call in ("scene", *calls)]
        program = [
            {"function": name, "inputs": [at - 1] * bool(at), "value_inputs": values}
            for at, (name, *values) in enumerate(steps)
        ]
        return {"image_filename": scene["image_filename"], "question": text, "answer": answer, "program": program}

    colours = [each["color"] for each in scene["objects"]]
    if len(colours) == 1:
        yield question("What color is the thing?", colours[0], "unique", "query_color")
    for colour in COLOURS:
        yield question(f"Is there a {colour} thing?", colour in colours, f"filter_color {colour}", "exist")
        yield question(f"How many {colour} things are there?", colours.count(colour), f"filter_color {colour}", "count")
    for place, each in enumerate(scene["objects"]):
        it, chosen = f"the {each['color']} thing", (f"filter_color {each['color']}", "unique")
        yield question(f"What color is {it}?", each["color"], *chosen, "query_color")
        yield question(f"How many things are left of {it}?", place, *chosen, "relate left", "count")
