"""Read OK-VQA's official files (Marino et al. 2019)."""

from collections import Counter
from pathlib import Path

import msgspec

from kbtools.errors import BadInput
from kbtools.files.streams import plain_name, read_json
from kbtools.records import Example

CREDIT = "OK-VQA (Marino, Rastegari, Farhadi and Mottaghi 2019), CC BY 4.0."
SUBSETS = {"train": "train2014", "test": "val2014"}
CATEGORIES = {
    "one": "Vehicles and Transportation",
    "two": "Brands, Companies and Products",
    "three": "Objects, Material and Clothing",
    "four": "Sports and Recreation",
    "five": "Cooking and Food",
    "six": "Geography, History, Language and Culture",
    "seven": "People and Everyday Life",
    "eight": "Plants and Animals",
    "nine": "Science and Technology",
    "ten": "Weather and Climate",
    "other": "Other",
}


class _Question(msgspec.Struct):
    question_id: int
    image_id: int
    question: str


class _Questions(msgspec.Struct):
    questions: list[_Question]


class _Answer(msgspec.Struct):
    answer: str
    raw_answer: str | None = None


class _Annotation(msgspec.Struct):
    question_id: int
    question_type: str
    answers: list[_Answer]


class _Annotations(msgspec.Struct):
    annotations: list[_Annotation]


def file_names(split: str) -> tuple[str, str]:
    return f"OpenEnded_mscoco_{SUBSETS[split]}_questions.json", f"mscoco_{SUBSETS[split]}_annotations.json"


def find_files(folder: Path) -> dict[str, list[Path]]:
    """Each split's questions and annotations, packed or not. One whole split is enough."""
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Name the folder that holds {file_names('train')[0]}.")
    present = {plain_name(path): path for path in sorted(folder.iterdir(), reverse=True) if path.is_file()}
    splits = [split for split in SUBSETS if any(name.lower() in present for name in file_names(split))]
    if missing := [name for split in splits or SUBSETS for name in file_names(split) if name.lower() not in present]:
        raise BadInput(f"{folder} lacks {', '.join(missing)}. Get them from https://okvqa.allenai.org.")
    return {split: [present[name.lower()] for name in file_names(split)] for split in splits}


def read_split(questions_file: Path, annotations_file: Path) -> list[Example]:
    questions = read_json(questions_file, _Questions, "OK-VQA's official questions file").questions
    listed = read_json(annotations_file, _Annotations, "OK-VQA's official annotations file").annotations
    annotations = {annotation.question_id: annotation for annotation in listed if annotation.answers}
    if not questions:
        raise BadInput(f"{questions_file} holds no questions. Download it again.")
    [(commonest, count)] = Counter(question.question_id for question in questions).most_common(1)
    if count > 1:
        raise BadInput(f"{questions_file} has question {commonest} more than once. Give each its own id.")
    examples = []
    for question in questions:
        if not (annotation := annotations.get(question.question_id)):
            raise BadInput(
                f"{annotations_file} has no answers for question {question.question_id} of "
                f"{questions_file.name}. Use files from one release."
            )
        answers = tuple(each.answer for each in annotation.answers)
        raw = tuple(each.raw_answer or each.answer for each in annotation.answers)
        category = CATEGORIES.get(annotation.question_type, annotation.question_type)
        examples.append(
            Example(question.question_id, str(question.image_id), question.question, answers, raw, category)
        )
    return examples
