"""What each arm pays for each class of a table, in place of 1 for naming the class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, suggest
from cbandit.tables.arms import ArmNames


@dataclass(frozen=True)
class Payoffs:
    """Each class and arm has some equally likely values."""

    arms: tuple[str, ...]
    values: Floats  # (classes, K, the most values), filled out with zeros
    counts: Ints  # (classes, K)
    classes: Ints  # (n,): each row's

    @classmethod
    def of(
        cls, given: Mapping[str, Mapping[str, Sequence[float]]], names: tuple[str, ...], classes: Ints
    ) -> Payoffs:
        """`names` are the classes' own. Every class lists the same arms."""
        by_class = {}
        for name, paid in given.items():
            if (place := ArmNames(names).search(name)) is None:
                raise InputError(f"environment.payoffs: there is no class {name!r}. {suggest(name, names)}")
            if place in by_class:
                raise InputError(f"environment.payoffs: the class {names[place]!r} is listed twice.")
            by_class[place] = paid
        for place, name in enumerate(names):
            if place not in by_class:
                raise InputError(f"environment.payoffs: say what each arm pays for the class {name!r} too.")
        arms = tuple(next(iter(given.values())))
        counts = np.array([[len(by_class[place][arm]) for arm in arms] for place in range(len(names))])
        values = np.zeros((*counts.shape, counts.max()))
        for (place, arm), count in np.ndenumerate(counts):
            values[place, arm, :count] = by_class[place][arms[arm]]
        return cls(arms, values, counts, classes)

    @property
    def expected(self) -> Floats:
        """(n, K)."""
        return np.asarray((self.values.sum(axis=2) / self.counts)[self.classes])

    @property
    def random(self) -> bool:
        return bool(self.counts.max() > 1)

    def draw(self, rows: Ints, rng: np.random.Generator) -> Floats:
        classes = self.classes[rows]
        return np.asarray(
            self.values[classes[:, None], np.arange(len(self.arms)), rng.integers(self.counts[classes])]
        )
