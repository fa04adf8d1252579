"""A table's `payoffs`: arms that the user defines by what each pays for each class of the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, suggest
from cbandit.tables.arms import ArmNames


@dataclass(frozen=True)
class Payoffs:
    """The equally likely rewards of each arm for each class, with the class of each row."""

    arms: tuple[str, ...]
    values: Floats  # (classes, K, the most values), padded with zeros
    counts: Ints  # (classes, K): how many of `values` are not padding
    classes: Ints  # (n,): each row's class

    @classmethod
    def of(
        cls, given: Mapping[str, Mapping[str, Sequence[float]]], names: tuple[str, ...], classes: Ints
    ) -> Payoffs:
        """Build the payoffs from the config's mapping of class to arm to rewards.

        `names` are the table's classes, each of which must be given once. Every class must list the same arms.
        """
        by_class = {}
        for name, by_arm in given.items():
            index = ArmNames(names).search(name)
            if index is None:
                raise InputError(f"environment.payoffs: there is no class {name!r}. {suggest(name, names)}")
            if index in by_class:
                raise InputError(f"environment.payoffs: the class {names[index]!r} is listed twice.")
            by_class[index] = by_arm
        for index, name in enumerate(names):
            if index not in by_class:
                raise InputError(f"environment.payoffs: say what each arm pays for the class {name!r} too.")
        arms = tuple(next(iter(given.values())))
        counts = np.array([[len(by_class[index][arm]) for arm in arms] for index in range(len(names))])
        values = np.zeros((*counts.shape, counts.max()))
        for (index, arm), count in np.ndenumerate(counts):
            values[index, arm, :count] = by_class[index][arms[arm]]
        return cls(arms, values, counts, classes)

    @property
    def expected(self) -> Floats:
        """(n, K): each arm's expected reward in each row."""
        return np.asarray((self.values.sum(axis=2) / self.counts)[self.classes])

    @property
    def random(self) -> bool:
        """Whether any arm has more than one possible reward for a class."""
        return bool(self.counts.max() > 1)

    def draw(self, rows: Ints, rng: np.random.Generator) -> Floats:
        """Draw every arm's reward for these rows."""
        classes = self.classes[rows]
        return np.asarray(
            self.values[classes[:, None], np.arange(len(self.arms)), rng.integers(self.counts[classes])]
        )
