"""Work on a whole row of the rank tree at once, as `function(nodes, row, score)` in a kernel.

numba does not find these instructions by itself. They are LLVM's, so they suit any processor.
"""

from collections.abc import Callable
from typing import Any

from conformal_core.compiled import intrinsic

LEAF = 64  # scores in a row
FAN = 32  # a branch's row has so many lowest scores, and then so many counts


class Row:
    """Writes the instructions for the first `width` cells of a row."""

    def __init__(self, width: int, context: Any, builder: Any, types: Any, values: Any) -> None:
        from llvmlite import ir

        nodes, row, score = values
        array = context.make_array(types.args[0])(context, builder, nodes)
        self.ir, self.builder, self.width = ir, builder, width
        self.vector = ir.VectorType(ir.DoubleType(), width)
        first = builder.gep(array.data, [builder.mul(row, ir.IntType(64)(LEAF))])
        self.start = builder.bitcast(first, self.vector.as_pointer())
        self.cells = builder.load(self.start, align=8)
        one = builder.insert_element(self.vector(None), score, ir.IntType(32)(0))
        self.scores = self.shuffled(one, one, [0] * width)

    def shuffled(self, first: Any, second: Any, places: list[int]) -> Any:
        order = self.ir.VectorType(self.ir.IntType(32), self.width)(places)
        return self.builder.shuffle_vector(first, second, order)

    def count(self, comparison: str) -> Any:
        mask = self.builder.fcmp_ordered(comparison, self.cells, self.scores)
        bits = self.builder.bitcast(mask, self.ir.IntType(self.width))
        return self.builder.zext(self.builder.ctpop(bits), self.ir.IntType(64))

    def either(self, comparison: str, first: Any, second: Any) -> Any:
        return self.builder.select(
            self.builder.fcmp_ordered(comparison, first, second), first, second
        )


def _operation(width: int, write: Callable[[Row], Any]) -> Any:
    return intrinsic("int64(float64[:, ::1], int64, float64)", lambda *a: write(Row(width, *a)))


def _sort_in(row: Row) -> Any:
    """Each cell becomes max(the one before, min(itself, the score))."""
    lowest = row.vector([float("-inf")] * row.width)
    before = row.shuffled(row.cells, lowest, [row.width, *range(row.width - 1)])
    cells = row.either(">", before, row.either("<", row.cells, row.scores))
    row.builder.store(cells, row.start, align=8)
    return row.count("<=")


def _count_in(row: Row) -> Any:
    """Each child whose lowest score is larger has one more before it."""
    builder, ones = row.builder, row.vector([1.0] * row.width)
    place = builder.gep(row.start, [row.ir.IntType(64)(1)])
    counts = builder.load(place, align=8)
    is_later = builder.fcmp_ordered(">", row.cells, row.scores)
    builder.store(builder.select(is_later, builder.fadd(counts, ones), counts), place, align=8)
    return row.count("<=")


leaf_below = _operation(LEAF, lambda row: row.count("<"))
branch_below = _operation(FAN, lambda row: row.count("<"))
branch_at_most = _operation(FAN, lambda row: row.count("<="))
# These two add the score, and return how many cells were at most it.
add_to_leaf = _operation(LEAF, _sort_in)
add_to_branch = _operation(FAN, _count_in)
