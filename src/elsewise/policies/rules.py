"""A policy tree, as rules that a person can read."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from elsewise.policies.forest import LEAF, ForestScorer
from elsewise.policies.meanings import Meaning, meanings
from elsewise.policies.model import PolicyModel

_DIGITS = 4  # of a threshold, counted from the first of its feature's spread


@dataclass(frozen=True)
class Rule:
    """Take ``action`` where all the ``conditions`` hold. Exactly one rule fits any row."""

    conditions: list[str]
    action: Any


@dataclass(frozen=True)
class _Condition:
    subject: str
    relation: str
    value: str
    takes_missing: bool = False

    def __str__(self) -> str:
        text = f"{self.subject} {self.relation} {self.value}"
        return f"({text} or empty)" if self.takes_missing else text

    def implies(self, earlier: "_Condition") -> bool:
        """A later split of one side is always the narrower."""
        relations = earlier.relation, self.relation
        is_narrower = relations in (("<=", "<="), (">", ">"), ("is not", "is"))
        return self.subject == earlier.subject and is_narrower


def _sides(meaning: Meaning, threshold: float) -> list[_Condition]:
    if meaning.level is not None:
        return [_Condition(meaning.subject, verb, meaning.level) for verb in ("is not", "is")]
    decimals = _DIGITS - math.floor(math.log10(meaning.scale))
    rounded = round(meaning.mean + meaning.scale * threshold, decimals)
    number = np.format_float_positional(rounded + 0.0, trim="-")
    return [
        _Condition(meaning.subject, relation, number, meaning.may_be_missing and has_mean)
        for relation, has_mean in (("<=", threshold >= 0), (">", threshold < 0))
    ]


def rules_of(model: PolicyModel) -> list[Rule]:
    tree, named = model.scorer, meanings(model.encoder)
    assert isinstance(tree, ForestScorer)

    def walk(node: int, conditions: list[_Condition]) -> Iterator[Rule]:
        if tree.feature[node] == LEAF:
            yield Rule(list(map(str, conditions)), model.space.ids[tree.links[node, 0]])
            return
        sides = _sides(named[tree.feature[node]], float(tree.value[node]))
        for child, side in zip(tree.links[node], sides, strict=True):
            yield from walk(child, [*(c for c in conditions if not side.implies(c)), side])

    return list(walk(0, []))
