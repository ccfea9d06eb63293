"""Online ranks in O(log n): one counted B-tree for each category, in one pool of rows.

A leaf is one row of sorted scores. A branch is two rows: the lowest score of each child
and the count of scores before it, then the children's rows. Spare places hold infinity, so a
search compares a whole row at once and never branches.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.compiled import POSITIVE, helper
from conformal_core.inference.draws import uniform
from conformal_core.inference.nodes import (
    FAN,
    LEAF,
    add_to_branch,
    add_to_leaf,
    branch_at_most,
    branch_below,
    leaf_below,
)
from conformal_core.types import Floats, Ints

LARGEST = 1e300  # scores are clamped to this, which leaves infinity free to mark spare places
ROOT, HEIGHT, TOTAL = range(3)  # columns of `Tree.roots`
SCORES, NODES = range(2)  # places in `Tree.filled`


class Tree(NamedTuple):
    scores: Floats  # in order of arrival
    categories: NDArray[Any]
    nodes: Floats
    roots: Ints  # one row for each category
    filled: Ints  # how many scores, and how many rows of nodes, are in use


class Bag:
    """Scores by category, in order of arrival and indexed by rank.

    A bag only grows. Its owner records how many scores count, and `tree` forgets any beyond
    that, so work that was abandoned halfway leaves no mark.
    """

    def __init__(self, scores: Floats | None = None, categories: Ints | None = None) -> None:
        self._tree = EMPTY if scores is None or categories is None else _build(scores, categories)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bag, self.contents(self._tree.filled[SCORES])

    def contents(self, size: int, start: int = 0) -> tuple[Floats, Ints]:
        """The scores from `start` up to `size`, and their categories, in order of arrival."""
        return self._tree.scores[start:size], self._tree.categories[start:size].astype(np.int64)

    @property
    def arrays(self) -> Tree:
        """For a reader, who must pass over any scores beyond its own `size`."""
        return self._tree

    def tree(self, size: int, extra: int, categories: int, expected: int = 0) -> Tree:
        """The arrays that kernels work on: the first `size` scores, and room for `extra`.

        `expected` is how many may follow soon, so that they need not be copied again.
        """
        tree = self._tree
        if tree.filled.item(SCORES) != size:
            self._tree = tree = _build(*self.contents(size))
        if size + extra > len(tree.scores) or categories > len(tree.roots):
            self._tree = tree = _grow(
                tree, size + max(extra, min(expected, 511 * size)), categories
            )
        return tree

    def rank(
        self, size: int, scores: Floats, categories: Ints, known: int, key: int, expected: int = 0
    ) -> Floats:
        """Add each score to the first `size`, and return its smoothed p-value in its category."""
        p_values = np.empty(len(scores))
        # numba takes a plain tuple more quickly than a named one.
        _rank(self.tree(size, len(scores), known, expected)[:], scores, categories, key, p_values)
        return p_values


def online_p_values(scores: Floats, key: int) -> Floats:
    """The smoothed p-value of each score among those up to it. `key` selects the smoothing."""
    return Bag().rank(0, scores, np.zeros(len(scores), np.int64), 1, key)


def _allocate(capacity: int, categories: int) -> Tree:
    # Nodes are at least half full, apart from each category's root and first leaf.
    leaves = capacity // (LEAF // 2)
    rows = leaves + 2 * leaves // (FAN // 2 - 1) + 3 * categories + 4
    memory = np.empty(rows * LEAF + 8)
    # A row that straddles cache lines is slower to scan.
    aligned = -memory.__array_interface__["data"][0] % 64 // 8
    return Tree(
        scores=np.empty(capacity),
        categories=np.empty(capacity, np.uint16 if categories <= 2**16 else np.uint32),
        nodes=memory[aligned : aligned + rows * LEAF].reshape(rows, LEAF),
        roots=np.zeros((categories, 3), np.int64),
        filled=np.zeros(2, np.int64),
    )


EMPTY = _allocate(0, 1)  # it has no room, so nothing is ever written to it


def _grow(old: Tree, capacity: int, categories: int) -> Tree:
    def enough(needed: int, present: int, step: int) -> int:
        return present if needed <= present else max(needed, present + present // 8 + step)

    new = _allocate(enough(capacity, len(old.scores), 64), enough(categories, len(old.roots), 1))
    new.filled[:] = size, rows = old.filled.tolist()
    new.scores[:size], new.categories[:size] = old.scores[:size], old.categories[:size]
    new.nodes[:rows], new.roots[: len(old.roots)] = old.nodes[:rows], old.roots
    return new


def _build(scores: Floats, categories: Ints) -> Tree:
    tree = _allocate(len(scores), int(categories.max(initial=0)) + 1)
    if len(scores):
        _rank(tree[:], scores.copy(), categories, 0, np.empty(len(scores)))
    return tree


@helper
def _rank(arrays: Any, scores: Floats, categories: Ints, key: int, p_values: Floats) -> None:
    tree = Tree(*arrays)
    for i in range(len(scores)):
        at_most, ties = insert(tree, clamp(scores[i]), categories[i])
        total = tree.roots[categories[i], TOTAL]
        p_values[i] = (total - 1 - at_most + uniform(key + i) * (ties + 1)) / total


@helper
def clamp(score: float) -> float:
    return LARGEST if score > LARGEST else -LARGEST if score < -LARGEST else score


@helper
def count_below(tree: Tree, score: float, category: int) -> float:
    """How many of the category's scores are less than `score`."""
    nodes, roots = tree.nodes, tree.roots
    row, count = roots[category, ROOT], 0.0
    if roots[category, TOTAL] == 0:
        return count
    for _ in range(roots[category, HEIGHT]):
        child = branch_below(nodes, row, score) - 1
        count += nodes[row, FAN + child]
        row = _child(nodes, row, child)
    return float(count + leaf_below(nodes, row, score))


@helper
def insert(tree: Tree, score: float, category: int) -> tuple[float, float]:
    """Add a clamped score. Returns the counts of earlier ones at most it, and equal to it."""
    nodes, roots = tree.nodes, tree.roots
    if roots[category, TOTAL] == 0 or nodes[roots[category, ROOT], FAN - 1] < np.inf:
        _add_root(tree, category)
    row, at_most, lowest = roots[category, ROOT] & POSITIVE, 0.0, -np.inf
    for height in range(roots[category, HEIGHT], 0, -1):
        child = (branch_at_most(nodes, row, score) - 1) & POSITIVE
        if nodes[_child(nodes, row, child), LEAF - 1 if height == 1 else FAN - 1] < np.inf:
            _split(tree, row, child, height == 1)
            child += nodes[row, child + 1] <= score
        at_most += nodes[row, FAN + child]
        lowest, parent, row = nodes[row, child], row, _child(nodes, row, child)
        add_to_branch(nodes, parent, score)
    below, here = leaf_below(nodes, row, score), add_to_leaf(nodes, row, score)
    size = tree.filled[SCORES] & POSITIVE
    tree.scores[size], tree.categories[size], tree.filled[SCORES] = score, category, size + 1
    roots[category, TOTAL] += 1
    if lowest == score:  # its equals may run on into earlier leaves
        return at_most + here, at_most + here - count_below(tree, score, category)
    return at_most + here, float(here - below)


@helper
def _child(nodes: Floats, row: int, child: int) -> int:
    return int(nodes[row + 1, child]) & POSITIVE


@helper
def _new_node(tree: Tree, is_leaf: bool) -> int:
    row: int = tree.filled[NODES]
    tree.filled[NODES] += 1 if is_leaf else 2
    for j in range(LEAF):
        tree.nodes[row, j] = np.inf
    return row


@helper
def _add_root(tree: Tree, category: int) -> None:
    nodes, roots = tree.nodes, tree.roots
    is_empty = roots[category, TOTAL] == 0
    child = _new_node(tree, is_empty) if is_empty else roots[category, ROOT]
    root = _new_node(tree, category < 0)
    nodes[root, 0], nodes[root, FAN], nodes[root + 1, 0] = -np.inf, 0.0, child
    roots[category, ROOT] = root
    roots[category, HEIGHT] += 1


@helper
def _split(tree: Tree, parent: int, child: int, is_leaf: bool) -> None:
    """Move the upper half of a full child into a new sibling."""
    nodes = tree.nodes
    left = int(nodes[parent + 1, child])
    right = _new_node(tree, is_leaf)
    if is_leaf:
        lowest, kept = nodes[left, LEAF // 2], LEAF / 2
        for j in range(LEAF // 2):
            nodes[right, j], nodes[left, LEAF // 2 + j] = nodes[left, LEAF // 2 + j], np.inf
    else:
        lowest, kept = nodes[left, FAN // 2], nodes[left, FAN + FAN // 2]
        for j in range(FAN // 2):
            moved = FAN // 2 + j
            nodes[right, j], nodes[left, moved] = nodes[left, moved], np.inf
            nodes[right, FAN + j] = nodes[left, FAN + moved] - kept
            nodes[right + 1, j] = nodes[left + 1, moved]
    for j in range(FAN - 1, child + 1, -1):
        nodes[parent, j] = nodes[parent, j - 1]
        nodes[parent, FAN + j] = nodes[parent, FAN + j - 1]
        nodes[parent + 1, j] = nodes[parent + 1, j - 1]
    nodes[parent, child + 1] = lowest
    nodes[parent, FAN + child + 1] = nodes[parent, FAN + child] + kept
    nodes[parent + 1, child + 1] = right
