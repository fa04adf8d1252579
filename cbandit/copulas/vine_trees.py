"""Builds and checks the trees of a regular vine (Bedford and Cooke, 2002).

The nodes of each tree are the edges of the tree before it. The edge a,b | given joins the two nodes on the variables
given ∪ {a} and given ∪ {b}. So a node is identified by its set of variables. Variables count from 1.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cbandit.core.settings import refuse

Node = frozenset[int]


class Edge(NamedTuple):
    """An edge of a vine: the dependence of two variables, conditional on those in `given`."""

    first: int
    second: int
    given: frozenset[int]

    @property
    def ends(self) -> tuple[Node, Node]:
        """The two nodes that the edge joins."""
        return self.given | {self.first}, self.given | {self.second}

    def __str__(self) -> str:
        pair = f"{self.first},{self.second}"
        return f"{pair} | {_listed(self.given)}" if self.given else pair


def _listed(variables: Iterable[int]) -> str:
    return ",".join(map(str, sorted(variables)))


class _Components:
    """The connected components of a tree's nodes as edges are added (union-find)."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}

    def _root(self, node: Node) -> Node:
        while node in self._parent:
            node = self._parent[node]
        return node

    def join(self, edge: Edge) -> bool:
        """Add the edge, unless it would close a cycle. Returns whether it was added."""
        first, second = map(self._root, edge.ends)
        if first != second:
            self._parent[second] = first
        return first != second


def first_tree(structure: str, d: int, block_size: int) -> list[Edge]:
    """Return the edges of a vine's first tree on d variables.

    `structure` is "c" for a star on variable 1, "d" for a path, or "r" for a star in each block with a path through
    the stars' centres.
    """

    def neighbour(b: int) -> int:
        """Return the earlier variable that b is joined to."""
        centre = b - (b - 1) % block_size
        return {"c": 1, "d": b - 1, "r": centre if centre < b else b - block_size}[structure]

    return [Edge(neighbour(b), b, frozenset()) for b in range(2, d + 1)]


def check_edges(edges: Sequence[Edge], d: int) -> None:
    """Refuse the first edge that cannot belong to a regular vine on d variables together with the others."""
    components = _Components()
    nodes = {frozenset({variable}) for variable in range(1, d + 1)}
    for index, edge in sorted(enumerate(edges), key=lambda item: len(item[1].given)):
        a, b, given = edge
        key = f"edges.{index}"
        name = f"the edge {edge}"
        variables = given | {a, b}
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
    """Return the first `depth` trees of a regular vine that contains these edges, adding others as needed.

    The edges must be ones that `check_edges` accepts.
    """
    trees: list[list[Edge]] = []
    # Two nodes may be joined if they share a node of the tree before: the proximity condition. So for each
    # shared node, this lists the variable that each of its edges adds. In the first tree any two may be joined.
    neighbours: dict[Node, list[int]] = {frozenset(): list(range(1, d + 1))}
    for level in range(min(depth, d - 1)):
        required = [edge for edge in edges if len(edge.given) == level]
        candidates = [
            Edge(hub, other, given) for given, (hub, *others) in neighbours.items() for other in others
        ]
        trees.append(list(filter(_Components().join, required + candidates)))
        neighbours = defaultdict(list)
        for a, b, given in trees[-1]:
            neighbours[given | {a}].append(b)
            neighbours[given | {b}].append(a)
    return trees
