"""Write free text the way that a dataset stores its answers, since the official scorer does no stemming."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kbtools.datasets.example import Example
from kbtools.evaluation.accuracy import normalise_answer
from kbtools.text.inflection import lemma

INFLECTIONS = ("s", "ing")


class AnswerForms:
    """What a dataset's examples show of how it stores an answer. OK-VQA stores "weddings" as "wed"."""

    def __init__(self, examples: Sequence[Example]) -> None:
        counts = Counter(
            (normalise_answer(written), stored)
            for example in examples
            for written, stored in zip(example.raw_answers or example.answers, example.answers, strict=True)
        )
        # A model that was trained on the dataset may give the stored form itself.
        as_stored = _most_common(((normalise_answer(stored), stored), count) for (_, stored), count in counts.items())
        self._answers = as_stored | _most_common(counts.items())
        self._by_lemmas = _most_common(
            ((_lemmas(written), stored), count) for (written, stored), count in counts.items()
        )
        word_lists = ((written.split(), normalise_answer(stored).split()) for written, stored in counts)
        word_pairs = (zip(*lists, strict=True) for lists in word_lists if len(lists[0]) == len(lists[1]))
        self._words = _most_common((pair, 1) for pairs in word_pairs for pair in pairs)
        self._dropped_endings = tuple(ending for ending in INFLECTIONS if self._mostly_drops(ending))

    def __call__(self, text: str) -> str:
        """Return an answer in the dataset's form, or as it is where the examples do not tell."""
        normal = normalise_answer(text)
        if normal in self._answers:
            return self._answers[normal]
        converted = " ".join(map(self._stored_word, normal.split()))
        known = self._answers.get(converted) or self._by_lemmas.get(_lemmas(normal))
        return known or (text if converted == normal else converted)

    def _stored_word(self, word: str) -> str:
        if word in self._words:
            return self._words[word]
        if not (word.isalpha() and word.endswith(self._dropped_endings)):
            return word
        return lemma(word)

    def _mostly_drops(self, ending: str) -> bool:
        is_changed = [written != stored for written, stored in self._words.items() if written.endswith(ending)]
        return 2 * sum(is_changed) > len(is_changed)


def _lemmas(answer: str) -> str:
    return " ".join(lemma(word) if word.isalpha() else word for word in answer.split())


def _most_common(counted_pairs: Iterable[tuple[tuple[str, str], int]]) -> dict[str, str]:
    """Map the first of each pair to the second that it most often has."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (key, value), count in counted_pairs:
        counts[key][value] += count
    return {key: values.most_common(1)[0][0] for key, values in counts.items()}
