"""A problem's size and shape, which is all that checking a policy against it takes."""

from dataclasses import dataclass

from cbandit.core.errors import InputError


@dataclass(frozen=True)
class Outline:
    """What is the same in every replication of a problem."""

    rounds: int
    arms: tuple[str, ...]
    features: tuple[str, ...]
    binary: bool = False  # every reward is 0 or 1
    notes: tuple[str, ...] = ()  # a few plain sentences for the screen and the run's folder
    caveats: tuple[str, ...] = ()  # sentences that the verdict must not be read without

    def require_binary(self, user: str) -> None:
        if not self.binary:
            raise InputError(f"{user} needs rewards of 0 or 1, and this environment has others.")
