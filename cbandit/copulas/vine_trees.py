"""The trees of a regular vine.

The edge a,b | given joins two edges of the tree before it: those on the variables given + a and given + b.
So a node is named by its set of variables. Variables count from 1.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cbandit.core.settings import refuse

Node = frozenset[int]


class Edge(NamedTuple):
    """Two variables, joined given others."""

    first: int
    second: int
    given: frozenset[int]

    @property
    def ends(self) -> tuple[Node, Node]:
        return self.given | {self.first}, self.given | {self.second}

    def __str__(self) -> str:
        pair = f"{self.first},{self.second}"
        return f"{pair} | {_listed(self.given)}" if self.given else pair


def _listed(variables: Iterable[int]) -> str:
    return ",".join(map(str, sorted(variables)))


class _Components:
    """Union-find over the nodes of one tree."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}

    def _root(self, node: Node) -> Node:
        while node in self._parent:
            node = self._parent[node]
        return node

    def join(self, edge: Edge) -> bool:
        """Add the edge, unless it would close a cycle."""
        first, second = map(self._root, edge.ends)
        if first != second:
            self._parent[second] = first
        return first != second


def first_tree(structure: str, d: int, block_size: int) -> list[Edge]:
    """A star (c), a path (d), or a star in each block with a path through their centres (r)."""

    def neighbour(b: int) -> int:
        centre = b - (b - 1) % block_size
        return {"c": 1, "d": b - 1, "r": centre if centre < b else b - block_size}[structure]

    return [Edge(neighbour(b), b, frozenset()) for b in range(2, d + 1)]


def check_edges(edges: Sequence[Edge], d: int) -> None:
    """Refuse the first edge that no regular vine can hold along with the others."""
    components, nodes = _Components(), {frozenset({variable}) for variable in range(1, d + 1)}
    for index, edge in sorted(enumerate(edges), key=lambda item: len(item[1].given)):
        a, b, given = edge
        key, name, variables = f"edges.{index}", f"the edge {edge}", given | {a, b}
        if max(variables) > d:
            raise refuse(key, f"{name} names feature {max(variables)}, and d is {d}. Features count from 1.")
        for end in edge.ends:
            if end not in nodes:
                reason = f"{name} needs an edge on the features {_listed(end)} in tree {len(given)}"
                raise refuse(key, f"{reason}. Add one, with family indep if need be, or change `given`.")
        if not components.join(edge):
            fault = "is there twice" if variables in nodes else f"closes a cycle in tree {len(given) + 1}"
            raise refuse(key, f"{name} {fault}. Remove it, or make it conditional with `given`.")
        nodes.add(variables)


def complete(edges: Sequence[Edge], d: int, depth: int) -> list[list[Edge]]:
    """The first `depth` trees of a regular vine that holds these valid edges."""
    trees: list[list[Edge]] = []
    # Two nodes may be joined if they share a node of the tree before: the proximity condition.
    around: dict[Node, list[int]] = {frozenset(): list(range(1, d + 1))}
    for level in range(min(depth, d - 1)):
        wanted = [edge for edge in edges if len(edge.given) == level]
        spare = [Edge(hub, other, given) for given, (hub, *others) in around.items() for other in others]
        trees.append(list(filter(_Components().join, wanted + spare)))
        around = defaultdict(list)
        for a, b, given in trees[-1]:
            around[given | {a}].append(b)
            around[given | {b}].append(a)
    return trees
