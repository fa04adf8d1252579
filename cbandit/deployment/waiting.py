"""Reads how long to wait for a reward, and what a decision that gets none is worth."""

import re
from datetime import timedelta
from typing import Any

from cbandit.core.errors import InputError
from cbandit.serving.contexts import read_reward

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_UNITS = {spelling: size for unit, size in _SECONDS.items() for spelling in (unit[0], unit, f"{unit}s")}
_UNITS |= {"sec": 1, "min": 60}
_LONGEST = timedelta(days=3650)

Wait = str | timedelta


def read_wait(wait: object) -> timedelta:
    """Read a length of time, such as 90s, 30m, 12h, 3d or 2w. Only 0 needs no unit."""
    if wait is None:
        raise InputError(
            "A database of decisions needs --wait, or wait= in Python: how long a reward may take to come, such "
            "as 3d. Younger decisions are left for later."
        )
    if isinstance(wait, timedelta):
        seconds = wait.total_seconds()
    elif (match := re.fullmatch(r"(\d*\.?\d+) ?([a-z]+)", str(wait).strip())) and match[2] in _UNITS:
        seconds = float(match[1]) * _UNITS[match[2]]
    elif str(wait) in ("0", "0.0"):
        seconds = 0.0
    else:
        raise InputError(f"--wait {wait}: write a number and a unit, such as 90s, 30m, 12h, 3d or 2w.")
    if not 0 <= seconds <= _LONGEST.total_seconds():
        raise InputError(f"--wait {wait}: it should be from 0s to {_LONGEST.days}d.")
    return timedelta(seconds=seconds)


def read_missing_reward(given: Any, minimize: bool) -> float:
    """Return the reward of a decision that got none. The default of 0 would be the best one under `minimize`."""
    if given is None and minimize:
        raise InputError(
            "A lower reward is better here, so a decision with none cannot count as 0. Say what it counts as with "
            "--missing-reward X, or missing_reward= in Python."
        )
    try:
        return 0.0 if given is None else read_reward(given)
    except InputError as error:
        raise InputError(f"--missing-reward: {error}") from None
