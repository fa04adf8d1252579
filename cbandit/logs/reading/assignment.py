"""Works out how a log's arms were assigned: to what unit, such as a customer, and with what probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.logs.reading import propensities as design
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.roles import Roles
from cbandit.logs.reading.times import Times
from cbandit.logs.reading.units import (
    Unit,
    UnitSearch,
    heavy_id_caveats,
    independent_draws,
    is_named_as_a_unit,
    kind_of,
    named_unit,
)
from cbandit.tables.encoding.category import MAX_LEVELS
from cbandit.tables.encoding.column import ID_NAME, LeftOut
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.factor import Factor
from cbandit.tables.outcomes import read_propensities, refuse_impossible
from cbandit.tables.reading.sheet import Sheet

Propensity = str | float | Mapping[str, float] | None
"""The `propensity` setting: a column, one number for all arms, a number for each arm, or None to estimate them."""
Group = str | bool | None
"""The `group` setting: a column, False for no groups, or None to look for one."""


@dataclass(frozen=True)
class Assignment:
    """The parts of a log that show how its arms were assigned."""

    sheet: Sheet
    roles: Roles
    encoder: Encoder
    dates: Mapping[str, Times]
    on_offer: Arms
    counts: Floats  # (n,): how many decisions each row stands for
    outcomes: Floats  # (n,): the rewards as written

    @property
    def actions(self) -> Ints:
        return self.on_offer.actions

    @property
    def arms(self) -> tuple[str, ...]:
        return self.on_offer.catalogue.ids

    @property
    def sizes(self) -> Floats:
        return self.on_offer.sizes(self.counts)

    def work_out(
        self, propensity: Propensity, group: Group
    ) -> tuple[Unit | None, Floats, Floats | None, list[str]]:
        """Find the unit of assignment, and check the stated propensities against the actions.

        Returns the unit, if any; how many independent draws of the action each row is worth; the propensities, or
        None if they must be estimated; and caveats.
        """
        column = self.sheet.frame[self.roles.named["propensity"]] if isinstance(propensity, str) else None
        offers_vary = self.on_offer.offered is not None or self.on_offer.by_slot or not self.sizes.all()
        if propensity is not None and offers_vary:
            return self._work_out_among_offered(propensity, column, group)
        by_arm = stated = None
        if column is not None:
            stated = read_propensities(column)
        elif isinstance(propensity, Mapping):
            by_arm = design.probabilities_by_arm(propensity, self.arms, self.sizes)
        elif propensity is not None:
            by_arm = design.equal_probabilities(float(propensity), self.arms, self.sizes)

        unit, draws, caveats = self._find_unit(group, stated if by_arm is None else by_arm[self.actions])
        if by_arm is not None:
            checked = design.check_counts(by_arm, self.actions, self.arms, draws, self.sizes)
        elif column is not None and stated is not None:
            checked = design.check_column(column, stated, self.actions, self.arms, draws, self.sizes)
        else:
            return unit, draws, None, caveats
        if checked.propensities is None:  # the actions refute them, so look for the unit again without them
            unit, draws, caveats = self._find_unit(group, None)
        return unit, draws, checked.propensities, [*checked.caveats, *caveats]

    def _work_out_among_offered(
        self, propensity: str | float | Mapping[str, float], column: pd.Series | None, group: Group
    ) -> tuple[Unit | None, Floats, Floats | None, list[str]]:
        """Do as `work_out` does, for a log whose rows offer different arms or whose arms are items.

        The probabilities in a mapping are renormalised over the arms that each row offers.
        """
        on_offer = self.on_offer
        name = "environment.propensity"
        if column is not None:
            stated = refuse_impossible(column, read_propensities(column))
            name = repr(column.name)
        elif isinstance(propensity, Mapping):
            by_arm = design.probabilities_by_arm(propensity, self.arms, self.sizes)
            stated = by_arm[self.actions] / np.append(by_arm, 0.0)[on_offer.layout].sum(axis=1)
        else:
            stated = design.equal_among_offered(float(propensity), on_offer.n_offered, self.sheet.frame.index)
        unit, draws, caveats = self._find_unit(group, stated)
        checked = design.check_offered(name, stated, self.actions, draws, on_offer.total_where_offered(draws))
        return unit, draws, checked.propensities, [*checked.caveats, *caveats]

    def _find_unit(self, group: Group, propensities: Floats | None) -> tuple[Unit | None, Floats, list[str]]:
        """Return the unit that the user named or a search finds, each row's independent draws, and caveats."""
        unit = None
        caveats: list[str] = []
        if group:
            unit = named_unit(self.sheet.cells[self.roles.named["group"]], self.counts)
        elif group is None:
            columns, ids = self._possible_units()
            kinds = {name: (column, kind_of(name, column, ids)) for name, column in columns.items()}
            search = UnitSearch(self.actions, self.counts, propensities, self.outcomes, self.encoder.columns)
            unit, caveats = search.find(kinds)
            if unit:
                caveats.append(f"{unit.reason} To turn that off, give --group false.")
        return unit, independent_draws(unit.groups if unit else None, self.actions, self.counts), caveats

    def found_groups(self, propensities: Floats | None) -> Ints | None:
        """Return the groups that a search finds, whatever the user asked for."""
        unit = self._find_unit(None, propensities)[0]
        return unit.groups if unit else None

    def heavy_ids(self, unit: Unit | None) -> list[str]:
        """Return a caveat if a few values of the unit, or else of a column of ids, hold much of the log."""
        ids = [name for name, why in self.encoder.left_out.items() if why is LeftOut.IDS]
        ids += [name for name in self.roles.features + self.roles.unused if ID_NAME.search(name)]
        names = [unit.column] if unit else list(dict.fromkeys(filter(is_named_as_a_unit, ids)))
        return [
            line for name in names for line in heavy_id_caveats(name, self.sheet.frame[name], self.counts)
        ][:1]

    def _possible_units(self) -> tuple[dict[str, pd.Series], set[str]]:
        """Return the columns that could be the unit of assignment, and the names of those that are ids.

        Dropped columns are included: a customer's id is the unit even if the user does not want it as a feature.
        """
        frame = self.sheet.frame
        ids = {name for name, why in self.encoder.left_out.items() if why in (LeftOut.IDS, LeftOut.FREE_TEXT)}
        ids |= {name for name in self.roles.features + self.roles.unused if ID_NAME.search(name)}
        ids |= {
            part.column
            for part in self.encoder.parts
            if isinstance(part, Factor) and len(part.levels) > MAX_LEVELS
        }
        many_valued = [name for name in self.roles.unused if frame[name].nunique() > MAX_LEVELS]
        ids |= {name for name in many_valued if not pd.api.types.is_numeric_dtype(frame[name])}
        wanted = {*ids, *many_valued, *self.encoder.columns}
        columns = {name: frame[name] for name in frame.columns if name in wanted}
        # Ids are compared as they were written, since two long ids may round to the same float.
        columns |= {name: self.sheet.cells[name].where(frame[name].notna()) for name in ids}
        return columns | {name: pd.Series(times.values) for name, times in self.dates.items()}, ids
