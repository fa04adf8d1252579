"""Works out how a log's arms were assigned: to what unit, and with what probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.logs.reading import propensities as design
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.roles import Roles
from cbandit.logs.reading.times import Times
from cbandit.logs.reading.units import Unit, UnitSearch, independent_draws, kind_of, named_unit
from cbandit.tables.encoding.category import MAX_LEVELS
from cbandit.tables.encoding.column import ID_NAME, LeftOut
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.outcomes import read_propensities, refuse_impossible
from cbandit.tables.reading.sheet import Sheet

Propensity = str | float | Mapping[str, float] | None
Group = str | bool | None


@dataclass(frozen=True)
class Assignment:
    """How the arms were given out: to what unit, and with what chances."""

    sheet: Sheet
    roles: Roles
    encoder: Encoder
    dates: Mapping[str, Times]
    on_offer: Arms
    counts: Floats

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
        """The unit, the rows' independent draws, the propensities unless they must be estimated, and caveats."""
        column = self.sheet.frame[self.roles.named["propensity"]] if isinstance(propensity, str) else None
        varied = self.on_offer.offered is not None or self.on_offer.by_slot or not self.sizes.all()
        if propensity is not None and varied:
            return self._among_offered(propensity, column, group)
        chances = stated = None
        if column is not None:
            stated = read_propensities(column)
        elif isinstance(propensity, Mapping):
            chances = design.chances_by_arm(propensity, self.arms, self.sizes)
        elif propensity is not None:
            chances = design.equal_chances(float(propensity), self.arms, self.sizes)

        unit, draws, caveats = self._unit(group, stated if chances is None else chances[self.actions])
        if chances is not None:
            checked = design.check_counts(chances, self.actions, self.arms, draws, self.sizes)
        elif column is not None and stated is not None:
            checked = design.check_column(column, stated, self.actions, self.arms, draws, self.sizes)
        else:
            return unit, draws, None, caveats
        if checked.propensities is None:
            unit, draws, caveats = self._unit(group, None)
        return unit, draws, checked.propensities, [*checked.caveats, *caveats]

    def _among_offered(
        self, propensity: str | float | Mapping[str, float], column: pd.Series | None, group: Group
    ) -> tuple[Unit | None, Floats, Floats | None, list[str]]:
        """Each arm's probability in a mapping is scaled to the arms that a row offers."""
        on_offer, name = self.on_offer, "environment.propensity"
        if column is not None:
            stated = refuse_impossible(column, read_propensities(column))
            name = repr(column.name)
        elif isinstance(propensity, Mapping):
            chances = design.chances_by_arm(propensity, self.arms, self.sizes)
            stated = chances[self.actions] / np.append(chances, 0.0)[on_offer.layout].sum(axis=1)
        else:
            stated = design.equal_among_offered(float(propensity), on_offer.n_offered, self.sheet.frame.index)
        unit, draws, caveats = self._unit(group, stated)
        checked = design.check_offered(name, stated, self.actions, draws, on_offer.total(draws))
        return unit, draws, checked.propensities, [*checked.caveats, *caveats]

    def _unit(self, group: Group, propensities: Floats | None) -> tuple[Unit | None, Floats, list[str]]:
        unit = None
        caveats: list[str] = []
        if group:
            unit = named_unit(self.sheet.cells[self.roles.named["group"]], self.counts)
        elif group is None:
            columns, ids = self._possible_units()
            kinds = {name: (column, kind_of(name, column, ids)) for name, column in columns.items()}
            unit, caveats = UnitSearch(self.actions, self.counts, propensities).find(kinds)
            if unit:
                caveats.append(
                    f"Rows with the same {unit.column} share an arm far more than chance allows, so it was taken as "
                    "the unit of assignment and its rows as a group. `group: false` turns that off."
                )
        return unit, independent_draws(unit.groups if unit else None, self.actions, self.counts), caveats

    def _possible_units(self) -> tuple[dict[str, pd.Series], set[str]]:
        """The columns, and those of them that are ids. A customer's id is the unit even if the user dropped it."""
        frame = self.sheet.frame
        ids = {name for name, why in self.encoder.left_out.items() if why in (LeftOut.IDS, LeftOut.FREE_TEXT)}
        ids |= {name for name in self.roles.features + self.roles.unused if ID_NAME.search(name)}
        many = [name for name in self.roles.unused if frame[name].nunique() > MAX_LEVELS]
        ids |= {name for name in many if not pd.api.types.is_numeric_dtype(frame[name])}
        wanted = {*ids, *many, *self.encoder.columns}
        columns = {name: frame[name] for name in frame.columns if name in wanted}
        # As written, since two long ids may be the same float.
        columns |= {name: self.sheet.cells[name].where(frame[name].notna()) for name in ids}
        return columns | {name: pd.Series(times.values) for name, times in self.dates.items()}, ids
