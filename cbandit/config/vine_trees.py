"""The trees of a regular vine, in plain Python so that checking a config stays quick.

The edge a,b | given joins two edges of the tree before it: those on the variables given + a and given + b.
So a node is named by its set of variables. Variables count from 1.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from cbandit.config.spec import refuse

Node = frozenset[int]
Link = tuple[int, int, Node]


def ends(link: Link) -> tuple[Node, Node]:
    a, b, given = link
    return given | {a}, given | {b}


def describe(link: Link) -> str:
    a, b, given = link
    return f"{a},{b} | {_listed(given)}" if given else f"{a},{b}"


def _listed(variables: Iterable[int]) -> str:
    return ",".join(map(str, sorted(variables)))


class _Forest:
    """Union-find over the nodes of one tree."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}

    def _root(self, node: Node) -> Node:
        while node in self._parent:
            node = self._parent[node]
        return node

    def join(self, link: Link) -> bool:
        """Add the link, unless it would close a cycle."""
        first, second = map(self._root, ends(link))
        if first != second:
            self._parent[second] = first
        return first != second


def first_tree(structure: str, d: int, block_size: int) -> list[Link]:
    """A star (c), a path (d), or a star in each block with a path through their centres (r)."""

    def neighbour(b: int) -> int:
        centre = b - (b - 1) % block_size
        return {"c": 1, "d": b - 1, "r": centre if centre < b else b - block_size}[structure]

    return [(neighbour(b), b, frozenset()) for b in range(2, d + 1)]


def check_links(links: Sequence[Link], d: int) -> None:
    """Refuse the first edge that no regular vine can hold along with the others."""
    forest, nodes = _Forest(), {frozenset({variable}) for variable in range(1, d + 1)}
    for index, link in sorted(enumerate(links), key=lambda item: len(item[1][2])):
        a, b, given = link
        key, edge, variables = f"edges.{index}", f"the edge {describe(link)}", given | {a, b}
        if max(variables) > d:
            raise refuse(key, f"{edge} names feature {max(variables)}, and d is {d}. Features count from 1.")
        for end in ends(link):
            if end not in nodes:
                reason = f"{edge} needs an edge on the features {_listed(end)} in tree {len(given)}"
                raise refuse(key, f"{reason}. Add one, with family indep if need be, or change `given`.")
        if not forest.join(link):
            fault = "is there twice" if variables in nodes else f"closes a cycle in tree {len(given) + 1}"
            raise refuse(key, f"{edge} {fault}. Remove it, or make it conditional with `given`.")
        nodes.add(variables)


def complete(links: Sequence[Link], d: int, depth: int) -> list[list[Link]]:
    """The first `depth` trees of a regular vine that holds these valid links."""
    trees: list[list[Link]] = []
    # Two nodes may be joined if they share a node of the tree before: the proximity condition.
    around: dict[Node, list[int]] = {frozenset(): list(range(1, d + 1))}
    for level in range(min(depth, d - 1)):
        wanted = [link for link in links if len(link[2]) == level]
        spare = [(hub, other, given) for given, (hub, *others) in around.items() for other in others]
        trees.append(list(filter(_Forest().join, wanted + spare)))
        around = defaultdict(list)
        for a, b, given in trees[-1]:
            around[given | {a}].append(b)
            around[given | {b}].append(a)
    return trees
