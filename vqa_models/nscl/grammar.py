"""Which programs a question allows: the well-typed trees that use each of its placeholders once.

A state is the inputs still to fill and the placeholders still to use. Only moves that can end in a
whole program are kept, so a search never wastes a candidate. Needs only numpy.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from kbtools.datasets.programs import COMPARISONS, Operation, Program, Step
from vqa_models.nscl.vocabulary import Kind, Sketch

MOST = {Kind.GROUP: 7, Kind.RELATION: 6, Kind.ATTRIBUTE: 3}
DONE = 0
TAKES = dict.fromkeys(Operation, Kind.NONE) | {
    Operation.Filter: Kind.GROUP,
    Operation.Relate: Kind.RELATION,
    **dict.fromkeys((Operation.AERelate, Operation.Query, Operation.AEQuery), Kind.ATTRIBUTE),
}

# What can fill each kind of input, and the inputs that this opens in turn.
_LINKS = {Operation.Relate: ("set",), Operation.AERelate: ("set",)}
_RULES: dict[str, dict[Operation, tuple[str, ...]]] = {
    "answer": dict.fromkeys((Operation.Query, Operation.Exist, Operation.Count), ("set",))
    | dict.fromkeys((Operation.AEQuery, *COMPARISONS), ("set", "set")),
    "set": {Operation.Filter: ("source",)},
    "source": {Operation.Scene: (), **_LINKS, Operation.Intersect: ("part", "part"), Operation.Union: ("set", "set")},
    "part": {Operation.Filter: ("source",), **_LINKS},
}

Derivation = list[tuple[Operation, int]]  # each step's operation and placeholder (0 if it takes none)


class _State(NamedTuple):
    open_inputs: tuple[str, ...]
    unused: tuple[int, ...]  # of each kind in MOST


class Grammar(NamedTuple):
    following: np.ndarray  # [states, operations]: the next state, or -1
    starts: dict[tuple[int, ...], int]

    def start(self, sketch: Sketch) -> int | None:
        """None if no program fits the question."""
        return self.starts.get(tuple(map(sketch.number_of, MOST)))

    def derive(self, sketch: Sketch, program: Program) -> Derivation | None:
        """A given program as the parser would write it: with a Filter, though empty, for each "thing"."""

        def ways(state: int, steps: Program, unused: list[int]) -> Iterator[Derivation]:
            if not steps:
                yield from [[]] if state == DONE else []
                return
            step = Step(steps[0].operation, tuple(sorted(steps[0].words)))
            if not TAKES[step.operation] and (after := self.following[state, step.operation]) >= 0:
                moves = [(step.operation, 0, after, steps[1:], unused)]
            else:
                moves = []
            for at, slot in enumerate(unused):  # nearest first, so that equal phrases are taken in order
                kind, _, words = sketch.slots[slot]
                operation, rest = (step.operation, steps[1:]) if words else (Operation.Filter, steps)
                fits = kind == TAKES[operation] and (not words or tuple(sorted(words)) == step.words)
                if fits and (after := self.following[state, operation]) >= 0:
                    moves.append((operation, slot, after, rest, unused[at + 1 :] + unused[:at]))
            for operation, slot, after, rest, left in moves:
                yield from ([(operation, slot), *way] for way in ways(after, rest, left))

        start = self.start(sketch)
        return None if start is None else next(ways(start, program, list(range(len(sketch.slots)))), None)


@cache
def grammar() -> Grammar:
    finished, rows = _State((), (0,) * len(MOST)), [[DONE] + [-1] * (len(Operation) - 1)]

    @cache
    def visit(state: _State) -> int:
        """The state's id, or -1 if it cannot be completed."""
        # Every input but a source needs a group of its own.
        if not state.open_inputs or min(state.unused) < 0 or len(state.open_inputs) > state.unused[0] + 1:
            return DONE if state == finished else -1
        row = [-1] * len(Operation)
        for operation, opened in _RULES[state.open_inputs[0]].items():
            unused = tuple(left - (kind == TAKES[operation]) for kind, left in zip(MOST, state.unused, strict=True))
            row[operation] = visit(_State(opened + state.open_inputs[1:], unused))
        if max(row) < 0:
            return -1
        rows.append(row)
        return len(rows) - 1

    counts = product(*(range(most + 1) for most in MOST.values()))
    starts = {each: state for each in counts if (state := visit(_State(("answer",), each))) > DONE}
    return Grammar(np.array(rows), starts)
