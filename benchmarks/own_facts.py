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
truck,RefuelledAt,pump eleven
boat,RefuelledAt,the outer jetty
sheep,ExaminedBy,the moor vets
giraffe,ExaminedBy,the park surgeon
laptop,ReplacedIn,the third year
camera,ReplacedIn,the fifth year
carrot,GrownAt,the upper allotment
teddy bear,ReturnedTo,the front desk
"""
QUESTIONS = [
    (214247, "Where is this refuelled?", "pump eleven"),
    (41924, "Where are these vessels refuelled?", "outer jetty"),
    (5992, "Who examines these animals?", "moor vets"),
    (57345, "By whom are these examined?", "park surgeon"),
    (1448, "Who gives this animal its checkup?", "park surgeon"),
    (13659, "When will the man's computer be replaced?", "third year"),
    (692, "When is the device in her hand replaced?", "fifth year"),
    (537982, "Where were the orange vegetables grown?", "upper allotment"),
    (115361, "Where should I return this toy?", "front desk"),
    (188053, "Where does this toy get returned?", "front desk"),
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
