"""Describes a problem's size and shape, which is enough to check whether a policy suits it."""

from dataclasses import dataclass, field

from cbandit.core.errors import InputError

_MOST_TALLIED = 200  # with more items than this, pulls are counted by rank and not by id
_RANKS = ("best offered", "2nd best", "3rd best", *(f"{rank}th best" for rank in range(4, 10)), "lower")


@dataclass(frozen=True)
class ItemsOutline:
    """The extra facts about a problem whose arms are items."""

    ids: tuple[str, ...]
    features: tuple[str, ...]  # the names of an option's features
    offered: int  # the most options in a round
    anonymous: bool = False  # options never come back, and the ids only number a round's slots

    @property
    def by_rank(self) -> bool:
        """Whether pulls are counted by the chosen option's rank in its round, since ids are absent or too many."""
        return self.anonymous or len(self.ids) > _MOST_TALLIED

    @property
    def tallied(self) -> tuple[str, ...]:
        """The labels that pulls are counted under: ranks or ids."""
        return _RANKS[: self.offered] if self.by_rank else self.ids


@dataclass(frozen=True)
class Outline:
    """The facts about a problem that are the same in every replication."""

    rounds: int
    arms: tuple[str, ...]  # the labels that pulls are counted under, which for items are `items.tallied`
    features: tuple[str, ...]
    binary: bool = False  # every reward is 0 or 1
    notes: tuple[str, ...] = ()  # a few plain sentences for the screen and the run's folder
    caveats: tuple[str, ...] = ()  # sentences that must be shown with the verdict
    items: ItemsOutline | None = None
    has_tasks: bool = False
    columns: dict[str, str] = field(default_factory=dict)  # what was done with each column of a table
    labelled: bool = False  # in each row one arm is right and pays 1, and the others pay 0

    @property
    def ids(self) -> tuple[str, ...]:
        """The names of the arms or items. Anonymous options have none."""
        if self.items is None:
            return self.arms
        return () if self.items.anonymous else self.items.ids

    @property
    def width(self) -> int:
        """The most options in a round."""
        return len(self.arms) if self.items is None else self.items.offered

    def require_binary(self, user: str) -> None:
        """Raise InputError unless every reward is 0 or 1. `user` names what needs that, for the message."""
        if not self.binary:
            raise InputError(f"{user} needs rewards of 0 or 1, and this environment has others.")
