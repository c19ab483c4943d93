"""Easy pictures and questions first. Which lesson a step belongs to depends on nothing but its number."""

from bisect import bisect
from collections.abc import Callable

import numpy as np

from kbtools.training.batches import Arrays, Batches
from vqa_models.nscl.config import Lesson, NsclConfig

SMALLEST_LESSON = 300  # questions


class Curriculum(Batches):
    """For each question: its picture, that picture's number of objects, and the groups in its text.

    An epoch has as many steps as it takes to show every picture once, whatever the lesson.
    """

    def __init__(
        self,
        config: NsclConfig,
        epochs: int,
        pictures: np.ndarray,
        objects: np.ndarray,
        groups: np.ndarray,
        collate: Callable[[np.ndarray], Arrays],
    ) -> None:
        self.config, self.seed, self.collate_questions = config, config.seed, collate
        self.steps_per_epoch = -(-len(np.unique(pictures)) // config.batch_size)
        self.ends = [lesson.until * epochs * self.steps_per_epoch for lesson in config.lessons]
        self.lessons = [self._batches(each, _fitting(each, objects, groups), pictures) for each in config.lessons]

    def at(self, step: int, rank: int = 0, ranks: int = 1) -> Arrays:
        return self.lessons[bisect(self.ends[:-1], step)].at(step, rank, ranks)

    def _batches(self, lesson: Lesson, questions: np.ndarray, pictures: np.ndarray) -> Batches:
        questions = questions[np.argsort(pictures[questions], kind="stable")]
        by_picture = np.split(questions, np.flatnonzero(np.diff(pictures[questions])) + 1)

        def collate(places: np.ndarray, rng: np.random.Generator) -> Arrays:
            chosen = np.concatenate([rng.permutation(by_picture[at])[: self.config.questions_each] for at in places])
            return {**self.collate_questions(chosen), "host_perception_learns": np.array(lesson.perception_learns)}

        return Batches(len(by_picture), self.config.batch_size, self.seed, collate)


def _fitting(lesson: Lesson, objects: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A lesson that would be too small takes in larger pictures, and then longer questions."""
    excess = np.maximum(objects - lesson.objects, 0) + objects.max() * np.maximum(groups - lesson.groups, 0)
    return np.flatnonzero(excess <= np.sort(excess)[:SMALLEST_LESSON][-1])
