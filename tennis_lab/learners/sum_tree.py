"""Drawing rows in proportion to their values."""

import numpy as np

from tennis_agents import Array
from tennis_lab.compiling import jit


@jit
def _set(nodes: Array, rows: Array, values: Array) -> None:
    for index in range(len(rows)):
        node = len(nodes) // 2 + rows[index]
        nodes[node] = values[index]
        while node > 1:
            node //= 2
            # Summed afresh, since adding differences would let rounding errors pile up.
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@jit
def _find(nodes: Array, shares: Array) -> Array:
    rows = np.empty(len(shares), np.int64)
    for index in range(len(shares)):
        node, rest = 1, shares[index] * nodes[1]
        while node < len(nodes) // 2:
            node *= 2
            # Rounding can carry `rest` past the last leaf that holds anything.
            if rest >= nodes[node] and nodes[node + 1] > 0:
                rest -= nodes[node]
                node += 1
        rows[index] = node - len(nodes) // 2
    return rows


class SumTree:
    """A value for each row, under nodes that each hold the sum of their two children."""

    def __init__(self, capacity: int) -> None:
        self.nodes = np.zeros(2 << (capacity - 1).bit_length())
        self.values = self.nodes[len(self.nodes) // 2 :][:capacity]

    def set(self, rows: Array, values: Array) -> None:
        _set(self.nodes, rows, values.astype(np.float64))

    def find(self, shares: Array) -> Array:
        """The row at each share, from 0 to 1, of the way through the values' running total."""
        return _find(self.nodes, shares)
