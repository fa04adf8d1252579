"""Defines the `plots` settings of a config. They change how plots look, and never a result."""

from typing import Annotated

from pydantic import Field

from cbandit.core.errors import suggest
from cbandit.core.settings import OneOrMore, Spec, refuse

Inches = Annotated[float, Field(ge=2, le=20)]


class PlotsSpec(Spec):
    size: tuple[Inches, Inches] | None = None
    """The width and height in inches of a plot of curves, or of each panel where there are several."""
    log_x: bool = False
    """Put the rounds on a logarithmic axis."""
    log_y: bool = False
    """Put regret on a logarithmic axis."""
    hide: OneOrMore[str] = ()
    """Policies to leave out of the plots. Tables and verdicts keep them."""
    names: dict[str, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """Other names for policies or environments, to show in plots and tables. CSV files and verdicts ignore them."""

    def check(self, policies: list[str], environments: list[str]) -> None:
        """Refuse a name that the run lacks, hiding every policy, and showing two things under one name."""
        for key, known in (("hide", policies), ("names", policies + environments)):
            for name in getattr(self, key):
                if name not in known:
                    raise refuse(f"plots.{key}", f"the run has no {name!r}. {suggest(name, known)}")
        if set(policies) <= set(self.hide):
            raise refuse("plots.hide", "this would hide every policy.")
        for group in (policies, environments):
            if len({self.shown(name) for name in group}) < len(set(group)):
                raise refuse("plots.names", "two would have the same name.")

    def shown(self, name: str) -> str:
        """Return the name under which plots and tables show a policy or an environment."""
        return self.names.get(name, name)
