"""What the rest of a run needs from the spec of any environment."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cbandit.config.shelf import Shelf
from cbandit.config.spec import Spec
from cbandit.errors import InputError

if TYPE_CHECKING:
    from cbandit.environments.base import Environment
    from cbandit.streams import Streams


@dataclass(frozen=True)
class Outline:
    """What is the same in every replication of an environment."""

    rounds: int
    arms: tuple[str, ...]
    features: tuple[str, ...]
    binary: bool = False  # every reward is 0 or 1
    notes: tuple[str, ...] = ()  # a few plain sentences for the screen and the run's folder
    caveats: tuple[str, ...] = ()  # sentences that the verdict must not be read without

    def require_binary(self, user: str) -> None:
        if not self.binary:
            raise InputError(f"{user} needs rewards of 0 or 1, and this environment has others.")


class EnvironmentSpec(Spec):
    @abstractmethod
    def outline(self, shelf: Shelf) -> Outline:
        """Read or fit what is needed, through `shelf.once`, and describe it. Bad data raises InputError."""

    @abstractmethod
    def open(self, shelf: Shelf, streams: "Streams") -> "Environment":
        """One replication's rounds."""

    @property
    def scope(self) -> str:
        """What the intervals over replications cover, where a reader could take them for more."""
        return ""

    def stock(self, shelf: Shelf) -> None:
        self.outline(shelf)
