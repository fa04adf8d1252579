"""Defines the `tuning` settings of a config, which say how a policy's best setting is picked from its grid.

The lowest of many noisy means is too low. So settings are compared on tuning replications, which have random streams
of their own and appear in no reported figure.
"""

from typing import Annotated, Literal

from pydantic import Field

from cbandit.core.settings import Spec

Pick = Literal["overall", "per_environment", "both"]
PER_ENVIRONMENT = " (per environment)"
"""Follows a policy's name in its second entry, under `pick: both`."""
_TUNING = "-tuning"


class TuningSpec(Spec):
    """How the best setting is picked from a policy's grid, or from its swept keys."""

    replications: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The extra replications that are played to pick on. By default, half as many as are reported."""
    pick: Pick | None = None
    """One setting `overall` (a grid's default), one `per_environment` (a sweep's), or `both` as two entries."""

    def count(self, reported: int) -> int:
        """Return the number of tuning replications of a run that reports on `reported` replications."""
        return self.replications or (reported + 1) // 2


def tuning_key(key: str) -> str:
    """Return the key under which a result's tuning replications are saved."""
    return key + _TUNING


def reported_key(key: str) -> str:
    """Undo `tuning_key`. Any other key is returned as it is."""
    return key.removesuffix(_TUNING)
