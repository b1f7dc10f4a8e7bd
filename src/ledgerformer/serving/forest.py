"""The trees, walked by a compiled loop. XGBoost's own call costs far more, for a row or two."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.model.targets import Target
from ledgerformer.model.trees import Trees

_NODE = np.dtype([("column", "i4"), ("value", "f4"), ("left", "i4"), ("right", "i4"), ("missing", "i4")])


@dataclass(frozen=True)
class Forest(Trees):
    @classmethod
    def of(cls, trees: Trees) -> "Forest":
        return cls(trees.aggregates, trees.columns, trees.boosters)

    def margins(self, matrix: Array, target: Target) -> Array:
        each = _walk(np.array(matrix, order="C"), *self._flat)
        folds = len(self.boosters) // target.outputs
        return target.from_boosters(each.reshape(len(matrix), target.outputs, folds).sum(2) / folds)

    @cached_property
    def _flat(self) -> tuple[Array, Array, Array, Array]:
        """All nodes, each tree's root, where each booster's trees end, and the margin that it starts from."""
        nodes, roots, ends, starts, count = [], [], [], [], 0
        for columns, booster in zip(self.columns, self.boosters, strict=True):
            for tree in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
                own, left = np.empty(len(tree["left_children"]), _NODE), np.array(tree["left_children"])
                own["column"] = np.where(left < 0, -1, np.take(columns, tree["split_indices"], mode="clip"))
                own["value"], own["left"] = tree["split_conditions"], count + left  # a leaf's is its output
                own["right"] = count + np.array(tree["right_children"])
                own["missing"] = np.where(tree["default_left"], own["left"], own["right"])
                nodes.append(own)
                roots.append(count)
                count += len(own)
            ends.append(len(roots))
            blank, first = np.zeros((1, len(columns)), np.float32), booster[:1]
            with_base, without = (
                first.inplace_predict(blank, predict_type="margin", base_margin=base)
                for base in (None, np.zeros(1))
            )
            starts.append(with_base[0] - without[0])
        return np.concatenate(nodes), np.array(roots), np.array(ends), np.array(starts, np.float32)


@compiled
def _walk(matrix: Array, nodes: Array, roots: Array, ends: Array, starts: Array) -> Array:
    out = np.empty((len(matrix), len(ends)))
    for row in range(len(matrix)):
        for booster in range(len(ends)):
            total = starts[booster]  # in 32 bits and in order, as XGBoost adds
            for tree in range(ends[booster - 1] if booster else 0, ends[booster]):
                node = nodes[roots[tree]]
                while node.column >= 0:
                    x = matrix[row, node.column]
                    node = nodes[node.missing if x != x else node.left if x < node.value else node.right]
                total += node.value
            out[row, booster] = total
    return out
