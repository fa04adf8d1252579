"""Defines the `plots` settings of a config. They change how plots look, and never a result."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal

from pydantic import Field

from cbandit.core.errors import suggest
from cbandit.core.settings import OneOrMore, Spec, refuse

Inches = Annotated[float, Field(ge=2, le=20)]

# Pandoc's rule, under which "$5 or $10" is no formula: no space inside either dollar sign, and no digit after.
_FORMULA = re.compile(r"(?<!\\)\$(?!\s)[^$]+(?<![\s\\])\$(?!\d)")


@cache
def _can_typeset(formula: str) -> bool:
    """Return whether matplotlib can typeset a formula. It knows no TeX command that reads or writes a file."""
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(formula)
    except ValueError, RecursionError:
        return False
    return True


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
    """Other names for policies or environments, for plots and tables. Maths between dollar signs is typeset."""
    legend: Literal["ends", "shared"] = "ends"
    """Where curves are named: at their `ends`, or in one legend that is `shared` by all the panels."""
    vector: OneOrMore[Literal["pdf", "svg"]] = ("pdf",)
    """The vector files to write beside each PNG."""
    transpose: bool = False
    """Give a suite's table a row for each policy and a column for each environment."""

    def check(self, policies: list[str], environments: list[str], second_entries: Sequence[str] = ()) -> None:
        """Refuse a name that the run lacks, hiding every policy, showing two things under one name, and bad maths.

        `second_entries` are the names under which policies with a grid may enter a second time.
        """
        entries = [*policies, *second_entries]
        for key, known in (("hide", entries), ("names", entries + environments)):
            for name in getattr(self, key):
                if name not in known:
                    raise refuse(f"plots.{key}", f"the run has no {name!r}. {suggest(name, known)}")
        if set(policies) <= set(self.hide):
            raise refuse("plots.hide", "this would hide every policy.")
        for group in (entries, environments):
            if len({self.shown(name) for name in group}) < len(set(group)):
                raise refuse("plots.names", "two would have the same name.")
        for formula in self._written_formulas():
            if not _can_typeset(formula):
                raise refuse("plots.names", f"{formula} is not maths that matplotlib can typeset.")

    @property
    def formulas(self) -> list[str]:
        """The maths in `names`, each with its dollar signs. No other text is ever typeset as maths."""
        return list(dict.fromkeys(filter(_can_typeset, self._written_formulas())))

    def _written_formulas(self) -> list[str]:
        return [formula for name in self.names.values() for formula in _FORMULA.findall(name)]

    def shown(self, name: str, variant: str = "") -> str:
        """Return the name under which plots and tables show a policy or an environment.

        `variant` follows the name of a policy that enters more than once. Such an entry may have a name of its own.
        """
        return self.names.get(name + variant) or self.names.get(name, name) + variant

    def hides(self, name: str, variant: str = "") -> bool:
        """Return whether the plots leave out a policy, or this entry of it."""
        return name in self.hide or name + variant in self.hide
