"""Does `vlm` follow a user's own facts? These model-written ones were made up after its design and weights were fixed.

Usage: own_facts.py WORKSPACE PHOTO_FOLDER. It adds the facts to the workspace's graph, so give it a copy.
Photos are named by COCO id.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import kbtools
from kbtools.evaluation.accuracy import stem_answer

FACTS = """start,relation,end
dog,GroomedAt,the corner salon
cat,GroomedAt,room nineteen
elephant,FedAt,half past six
swan,FedAt,quarter to three
refrigerator,RepairedBy,the cold room team
television,RepairedBy,the screen workshop
bench,PaintedIn,early june
cake,BakedAt,the hillside kitchen
"""
QUESTIONS = [
    (339470, "Where is this animal groomed?", "corner salon"),
    (411832, "Where is this animal groomed?", "room nineteen"),
    (339470, "Where do we take this pet for grooming?", "corner salon"),
    (16905, "At what time is this animal fed?", "half past six"),
    (31322, "When are these birds fed?", "quarter to three"),
    (8170, "Who repairs this appliance?", "cold room team"),
    (3425, "Who repairs the device on the desk?", "screen workshop"),
    (8170, "Who can fix this if it breaks?", "cold room team"),
    (533039, "When are these painted?", "early june"),
    (111434, "Where was this dessert baked?", "hillside kitchen"),
]


def main(workspace: str, photos: Path) -> None:
    with TemporaryDirectory() as folder:
        table = Path(folder, "facts.csv")
        table.write_text(FACTS, encoding="utf-8")
        kbtools.graph_add(workspace, table)
    answerer = kbtools.RunAnswerer.open(workspace, "vlm")
    followed = 0
    for image, question, expected in QUESTIONS:
        reply = answerer.ask(photos / f"{image:012}.jpg", question)
        best = reply.answers[0]
        followed += stem_answer(best.answer) == stem_answer(expected)
        facts = [fact["text"] for fact in reply.evidence["facts"]]
        print(f"{question} {best.answer} ({best.score:.2f}); alone: {reply.evidence['model_alone']['answer']}; {facts}")
    print(f"Followed {followed} of {len(QUESTIONS)}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
