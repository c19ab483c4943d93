"""The report's bars: each system's accuracy with its interval, on all questions and on each category."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kbtools.datasets import okvqa
from kbtools.evaluation.accuracy import percentage
from kbtools.evaluation.bootstrap import interval
from vqa_models.comparison import group_seeds, mean_scores
from vqa_models.scored_predictions import ScoredSplit

# How papers abbreviate OK-VQA's categories, in the order of `okvqa.CATEGORIES`.
OKVQA_INITIALS = ("vt", "bcp", "omc", "sr", "cf", "ghlc", "pel", "pa", "st", "wc", "other")


class Bar(NamedTuple):
    """A system's accuracy and the ends of its 95% interval, in percent."""

    run: str
    accuracy: float
    low: float
    high: float


class BarGroup(NamedTuple):
    """Every system's accuracy on some questions."""

    title: str
    questions: int
    bars: list[Bar]


def accuracy_bars(scored: ScoredSplit) -> list[BarGroup]:
    """Return the group of all questions and then, if there are several categories, a group for each."""
    images = np.array([example.image for example in scored.examples])
    categories = np.array([example.category for example in scored.examples])
    systems = {seeds[0].name: mean_scores(seeds) for seeds in group_seeds(scored.predictions)}

    def group(title: str, mask: np.ndarray) -> BarGroup:
        bars = [
            Bar(run, percentage(scores[mask]), **interval(scores[mask], images[mask]))
            for run, scores in systems.items()
        ]
        return BarGroup(title, int(mask.sum()), bars)

    titles = category_titles(scored.dataset.categories)
    masks = {title: categories == name for name, title in titles.items() if name in categories}
    by_category = [group(title, mask) for title, mask in masks.items() if not mask.all()]
    return [group("All questions", np.ones(len(images), bool)), *by_category]


def category_titles(categories: Sequence[str]) -> dict[str, str]:
    """Map categories to their titles. A table that has OK-VQA's ten codes gets their names spelled out."""
    for codes in (okvqa.CATEGORIES, OKVQA_INITIALS):
        names = dict(zip(codes, okvqa.CATEGORIES.values(), strict=True))
        del names["other"]
        if names.keys() <= {category.lower() for category in categories}:
            return {each: f"{names[each.lower()]} ({each})" if each.lower() in names else each for each in categories}
    return {category: category for category in categories}
