"""What the default precision costs `vlm` in accuracy, beside fp32, on training questions and without the verifier.

Usage: vlm_precision.py WORKSPACE PHOTOS. It asks about the first PHOTOS photos of the datasets "aokvqa" and "fvqa".
"""

import sys

import numpy as np

from kbtools.datasets.dataset import Dataset
from kbtools.evaluation.accuracy import percentage, stem_answer, stemmed_score
from kbtools.evaluation.bootstrap import paired_interval
from kbtools.training.runtime import Runtime
from kbtools.workspace.workspace import Workspace
from vqa_models.vlm.cache import CachedModel
from vqa_models.vlm.config import pinned_model
from vqa_models.vlm.query import LazyPhoto, Query


def main(workspace: Workspace, photo_count: int) -> None:
    questions = []
    for name, split in (("aokvqa", "test"), ("fvqa", "train")):
        dataset = Dataset.open(workspace, name)
        examples = dataset.examples(split)
        for image in list(dict.fromkeys(example.image for example in examples))[:photo_count]:
            photo = LazyPhoto.of(dataset.photos[image])
            questions += [(each, Query(photo, each.question)) for each in examples if each.image == image]

    best_answers, accuracies, expected = [], [], []
    for precision in ("fp32", "auto"):
        model = CachedModel(pinned_model(), workspace.cache, Runtime("cpu", precision))
        answered = [(example, model.propose(query)) for example, query in questions]
        best_answers.append([stem_answer(proposals[0].answer) for _, proposals in answered])
        accuracies.append(np.array([stemmed_score(proposals[0].answer, example) for example, proposals in answered]))
        # The accuracy of sampling from the model varies far less than that of its best answer.
        expected.append(
            np.array([sum(p * stemmed_score(a, example) for a, p in proposals) for example, proposals in answered])
        )
    images = np.array([example.image for example, _ in questions])
    print(len(questions), "questions; the same best answer:", percentage(np.equal(*best_answers)))
    for name, (exact, default) in (("Accuracy", accuracies), ("Expected accuracy", expected)):
        print(name, percentage(exact), "->", percentage(default), paired_interval(default - exact, images))


if __name__ == "__main__":
    main(Workspace(sys.argv[1]), int(sys.argv[2]))
