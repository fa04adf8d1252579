"""Sends `cbandit update` to a file or to a database, and refuses the options that belong to the other."""

from pathlib import Path
from typing import Any

from cbandit.core.errors import InputError
from cbandit.deployment.urls import is_url
from cbandit.serving.policy import Policy

_FOR_FILES = ("action", "reward", "propensity", "weight", "time", "available", "items", "read")


def update_from(
    policy: Policy, log: str, wait: str | None, missing_reward: float | None, **arguments: Any
) -> None:
    """Update a policy from a database if `log` is a URL or there is a `wait`, and otherwise from a file."""
    if wait is None and not is_url(log):
        if missing_reward is not None:
            raise InputError("--missing-reward is for a database of decisions, and goes with --wait.")
        if arguments["reward"] is None:
            raise InputError(
                "Name the column of rewards with --reward. For a database of decisions, give --wait."
            )
        policy.update_many(Path(log), **arguments)
        return
    from cbandit.deployment.updating import update

    for name in _FOR_FILES:
        if arguments.pop(name) not in (None, {}, name):  # --reward reward says nothing wrong
            option = "set" if name == "read" else name
            raise InputError(
                f"--{option} is for a file. A database of decisions needs none, so leave it out."
            )
    update(policy, log, wait=wait, missing_reward=missing_reward, **arguments)  # type: ignore[arg-type]
