"""A problem's size and shape, which is all that checking a policy against it takes."""

from dataclasses import dataclass

from cbandit.core.errors import InputError

_MOST_TALLIED = 200
_RANKS = ("best offered", "2nd best", "3rd best", *(f"{rank}th best" for rank in range(4, 10)), "lower")


@dataclass(frozen=True)
class ItemsOutline:
    """Of a problem whose arms are items."""

    ids: tuple[str, ...]
    features: tuple[str, ...]  # an option's
    offered: int  # the most options in a round
    anonymous: bool = False  # options never come back, and the ids only number a round's slots

    @property
    def by_rank(self) -> bool:
        """Whether pulls are counted by the chosen option's rank in its round, as ids would say nothing."""
        return self.anonymous or len(self.ids) > _MOST_TALLIED

    @property
    def tallied(self) -> tuple[str, ...]:
        return _RANKS[: self.offered] if self.by_rank else self.ids


@dataclass(frozen=True)
class Outline:
    """What is the same in every replication of a problem."""

    rounds: int
    arms: tuple[str, ...]  # what pulls are counted under. For items that is `items.tallied`
    features: tuple[str, ...]
    binary: bool = False  # every reward is 0 or 1
    notes: tuple[str, ...] = ()  # a few plain sentences for the screen and the run's folder
    caveats: tuple[str, ...] = ()  # sentences that the verdict must not be read without
    items: ItemsOutline | None = None
    has_tasks: bool = False

    @property
    def ids(self) -> tuple[str, ...]:
        """Every arm that has a name."""
        return self.arms if self.items is None else () if self.items.anonymous else self.items.ids

    @property
    def width(self) -> int:
        """The most options in a round."""
        return len(self.arms) if self.items is None else self.items.offered

    def require_binary(self, user: str) -> None:
        if not self.binary:
            raise InputError(f"{user} needs rewards of 0 or 1, and this environment has others.")
