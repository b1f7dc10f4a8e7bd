"""Formulas over a row of figures, as a program that a compiled loop runs for one example or for millions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array

ADD, SUBTRACT, MULTIPLY, DIVIDE, LARGER, EQUAL, ROOT, FINITE, FIGURE = range(9)


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    step: int
    left: Any  # a term or a constant; for FIGURE, its place in the row
    right: Any = 0.0

    def __add__(self, other: "Term | float") -> "Term":
        return Term(ADD, self, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return Term(SUBTRACT, self, other)

    def __mul__(self, other: "Term | float") -> "Term":
        return Term(MULTIPLY, self, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        """NaN for a division by zero."""
        return Term(DIVIDE, self, other)

    def larger(self, other: "Term") -> "Term":
        return Term(LARGER, self, other)

    def equals(self, other: "Term | float") -> "Term":
        return Term(EQUAL, self, other)

    def root(self) -> "Term":
        """Zero for a negative number."""
        return Term(ROOT, self)

    def finite(self) -> "Term":
        """NaN for an infinite number."""
        return Term(FINITE, self)


def figure(place: int) -> Term:
    return Term(FIGURE, place)


class Program(NamedTuple):
    """Registers hold the figures, then each constant and each step's result."""

    registers: Array  # at the start
    steps: Array  # [steps, 4]: what to do, with which two registers, and where the result goes
    outputs: Array  # the register of each term

    @classmethod
    def of(cls, terms: Sequence[Term], figures: int) -> "Program":
        places: dict[float | tuple[int, int, int], int] = {}

        def place(term: Term | float) -> int:
            if isinstance(term, Term) and term.step == FIGURE:
                return int(term.left)
            key = (term.step, place(term.left), place(term.right)) if isinstance(term, Term) else term
            return places.setdefault(key, figures + len(places))

        outputs = np.array([place(term) for term in terms], np.uint32)
        steps = [(*key, at) for key, at in places.items() if isinstance(key, tuple)]
        registers = [0.0] * figures + [0.0 if isinstance(key, tuple) else key for key in places]
        return cls(np.array(registers, np.float64), np.array(steps, np.uint32).reshape(-1, 4), outputs)


@compiled
def run(program: Program, registers: Array, out: Array) -> None:
    steps, outputs = program.steps, program.outputs
    for at in range(len(steps)):
        step, a, b = steps[at, 0], registers[steps[at, 1]], registers[steps[at, 2]]
        if step == DIVIDE:
            result = a / b if b != 0 else np.nan
        elif step == SUBTRACT:
            result = a - b
        elif step == MULTIPLY:
            result = a * b
        elif step == FINITE:
            result = a if abs(a) < np.inf else np.nan
        elif step == EQUAL:
            result = 1.0 if a == b else 0.0
        elif step == ROOT:
            result = 0.0 if a < 0 else np.sqrt(a)
        else:
            result = a + b if step == ADD else max(a, b)
        registers[steps[at, 3]] = result
    for at in range(len(outputs)):
        out[at] = registers[outputs[at]]


@compiled
def run_each(program: Program, figures: Array) -> Array:
    """[rows, terms], from `figures` [rows, figures]."""
    registers, out = program.registers.copy(), np.empty((len(figures), len(program.outputs)))
    for row in range(len(figures)):
        for at in range(figures.shape[1]):
            registers[at] = figures[row, at]
        run(program, registers, out[row])
    return out
