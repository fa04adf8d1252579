"""From a sheet and the user's settings to a log."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.wording import fold
from cbandit.logs.reading import propensities as design
from cbandit.logs.reading.arms import Arms, read_arms
from cbandit.logs.reading.candidates import Candidate, candidate_columns, read_candidate
from cbandit.logs.reading.cells import read_costs, read_counts, read_outcomes
from cbandit.logs.reading.confounders import Confounders, ConfounderSearch
from cbandit.logs.reading.log import Log
from cbandit.logs.reading.roles import Roles, column_uses
from cbandit.logs.reading.segments import cut_segments
from cbandit.logs.reading.times import Times, named_times, read_times, unasked_times
from cbandit.logs.reading.units import MIN_UNITS, Unit, UnitSearch, independent_draws, kind_of, named_unit
from cbandit.tables.arms import ArmNames, read_budget
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.column_fitting import ID_NAME, MAX_LEVELS
from cbandit.tables.encoding.encoder import Category, Encoder
from cbandit.tables.offered import unasked_available
from cbandit.tables.outcomes import OPTION, TRACE_COLUMNS
from cbandit.tables.reading.sheet import Sheet

_PROPENSITY_NAME = re.compile(r"propensity|pscore|^prob(ability)?$", re.IGNORECASE)
_UNNAMED_PROPENSITY = (
    "{!r} is used as a feature. If it is the probability of the action taken, give it as --propensity "
    "(environment.propensity)."
)
_SETTLED = (
    "{!r} all but settles the action. The arms were given at different times, so their difference cannot be told "
    "from change over time."
)
_AVERAGED = (
    "Rows with the same features and arm never differ in {!r}. If it is an average, the intervals are too narrow: "
    "give each outcome a row and a weight of its own."
)

Propensity = str | float | Mapping[str, float] | None
Group = str | Literal[False] | None


def load_log(
    sheet: Sheet,
    action: str,
    reward: str,
    *,
    propensity: Propensity = None,
    group: Group = None,
    weight: str | None = None,
    time: str | None = None,
    drop: Sequence[str] = (),
    features: Sequence[str] = (),
    minimize: bool = False,
    costs: Mapping[str, float] | None = None,
    candidates: Mapping[str, Candidate] | None = None,
    baseline: str | None = None,
    budget: float | None = None,
    by: Sequence[str] = (),
    available: str | None = None,
    items: Sheet | None = None,
) -> Log:
    """No row is ever skipped: rows that lack a reward are seldom a fair sample of the rest."""
    options: list[str] = []
    if set(sheet.frame.columns) >= set(TRACE_COLUMNS) and (fold(action), fold(reward)) == (
        "action",
        "reward",
    ):
        options = [name for name in sheet.frame.columns if name.startswith(OPTION)]
        propensity, drop = "propensity" if propensity is None else propensity, (*drop, "round", *options)
    available = available or _unasked_available(sheet, action, [*drop, *features])
    given = {
        "action": action,
        "reward": reward,
        "propensity": propensity,
        "weight": weight,
        "available": available,
    }
    candidates = candidates or {}
    written = {
        column: name for name, one in candidates.items() for column in candidate_columns(sheet, name, one)
    }
    roles = Roles.assign(sheet.frame, drop, features, list(written), **given, group=group, time=time)
    sheet, counts = _counted(sheet, roles)
    frame = sheet.frame
    on_offer = read_arms(sheet, roles.named["action"], roles.named.get("available"), items, options, counts)
    actions, arms, tried = on_offer.actions, on_offer.catalogue.ids, on_offer.tried(counts)
    if on_offer.by_slot and baseline is not None:
        raise InputError(
            f"environment.baseline: it needs at most {MAX_ARMS} arms, and the log has {len(arms):,}."
        )
    outcomes = read_outcomes(frame[roles.named["reward"]])
    sign, charges = -1 if minimize else 1, read_costs(costs or {}, arms)
    limit = read_budget(arms, baseline, budget, prefix="environment.")
    policies = {name: read_candidate(sheet, name, one, on_offer) for name, one in candidates.items()}

    encoder = Encoder.fit(frame[roles.features])
    named_time = named_times(frame[roles.named["time"]]) if "time" in roles.named else None
    dates = {
        name: read_times(frame[name]) for name, why in encoder.left_out.items() if why == "dates or times"
    }
    times, time_notes = (named_time, []) if named_time else unasked_times(dates)
    dates |= {named_time.column: named_time} if named_time else {}

    assignment = _Assignment(sheet, roles, encoder, dates, on_offer, counts.astype(np.float64))
    unit, draws, propensities, caveats = assignment.work_out(propensity, group)
    grouped = unit.column if unit else None
    if grouped not in roles.asked_for and any(part.column == grouped for part in _categories(encoder)):
        encoder = Encoder.fit(frame[[name for name in roles.features if name != grouped]])
    search = ConfounderSearch(actions, outcomes, draws)
    ids = _ids(frame, encoder, search) if propensities is None else []
    confounders = search.find(
        {name: frame[name] for name in ids if name != grouped},
        {name: found for name, found in dates.items() if name != grouped},
        times,
    )
    caveats += [_SETTLED.format(name) for name in confounders.settling]
    kept = frame[list(encoder.columns)]
    if counts.mean() >= MIN_UNITS and not kept.assign(**{roles.named["action"]: actions}).duplicated().any():
        caveats.append(_AVERAGED.format(roles.named["reward"]))

    notes = [
        *sheet.notes_on([*roles.named.values(), *encoder.columns]),
        _sizes(on_offer, assignment.sizes, tried, len(frame)),
        *on_offer.notes,
    ]
    if unit:
        notes.append(f"{unit.groups.max() + 1:,} groups by {unit.column}, kept whole in folds and intervals.")
    notes += [*caveats, *time_notes]
    if propensities is None:
        notes += _adjusted(confounders)
    if propensity is None:
        notes += [_UNNAMED_PROPENSITY.format(name) for name in kept.columns if _PROPENSITY_NAME.search(name)]
    notes += encoder.notes
    if not encoder.columns:
        notes.append("No column is left to serve as the context, so no policy can personalise.")
    return Log(
        frame=kept,
        encoder=encoder,
        contexts=encoder.encode(kept),
        actions=actions,
        rewards=sign * outcomes - charges[actions],
        propensities=propensities,
        groups=unit.groups if unit else None,
        counts=counts if counts.max() > 1 else None,
        draws=draws,
        times=times,
        confounders=confounders,
        on_offer=on_offer,
        tried=tried,
        notes=tuple(notes),
        caveats=tuple(caveats),
        sign=sign,
        costs=charges,
        outcomes=outcomes,
        candidates=policies,
        budget=limit,
        segments={
            name: cut_segments(frame[name], sheet.labels(name), counts, dates.get(name))
            for name in (roles.segment(frame, name) for name in by)
        },
        uses=column_uses(list(frame.columns), roles, written, encoder, confounders, grouped, times),
    )


def _unasked_available(sheet: Sheet, action: str, spoken_for: Sequence[str]) -> str | None:
    named = [name for name in sheet.frame.columns if fold(name) == "available"]
    if not named or "available" in map(fold, spoken_for):
        return None
    actions = sheet.labels(find_column(sheet.frame, action, "environment.action"))
    return unasked_available(sheet.grid.cells[named], ArmNames(actions.dropna().unique()))


def _counted(sheet: Sheet, roles: Roles) -> tuple[Sheet, Ints]:
    """The rows that stand for any decision, and for how many."""
    counts = np.ones(len(sheet.frame), np.int64)
    if "weight" in roles.named:
        counts = read_counts(sheet.frame[roles.named["weight"]])
    if counts.sum() < MIN_UNITS:
        raise InputError(f"The log has {counts.sum()} rows. It needs at least {MIN_UNITS}.")
    return sheet.only(sheet.frame.index[counts > 0]), counts[counts > 0]


@dataclass(frozen=True)
class _Assignment:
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
            stated = design.read_propensities(column, self.actions, self.arms)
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
            stated = design.possible(column, design.read_propensities(column, self.actions, self.arms))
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
        ids = {name for name, why in self.encoder.left_out.items() if why in ("ids", "free text")}
        ids |= {name for name in self.roles.features + self.roles.unused if ID_NAME.search(name)}
        many = [name for name in self.roles.unused if frame[name].nunique() > MAX_LEVELS]
        ids |= {name for name in many if not pd.api.types.is_numeric_dtype(frame[name])}
        wanted = {*ids, *many, *self.encoder.columns}
        columns = {name: frame[name] for name in frame.columns if name in wanted}
        # As written, since two long ids may be the same float.
        columns |= {name: self.sheet.cells[name].where(frame[name].notna()) for name in ids}
        return columns | {name: pd.Series(times.values) for name, times in self.dates.items()}, ids


def _ids(frame: pd.DataFrame, encoder: Encoder, search: ConfounderSearch) -> list[str]:
    """The columns with levels that the features do not tell apart."""
    ids = [name for name, why in encoder.left_out.items() if why == "ids"]
    ids += [part.column for part in _categories(encoder) if part.pooled]
    others = [name for name, why in encoder.left_out.items() if why == "free text"]
    others += [part.column for part in encoder.parts if not isinstance(part, Category)]
    return ids + [name for name in others if search.disguised_id(frame[name])]


def _categories(encoder: Encoder) -> list[Category]:
    return [part for part in encoder.parts if isinstance(part, Category)]


def _sizes(on_offer: Arms, sizes: Floats, tried: Bools, written: int) -> str:
    arms = on_offer.catalogue.ids
    each = ", ".join(f"{arm} ({size:,.0f})" for arm, size in zip(arms, sizes, strict=True))
    rows = f"{written:,} rows" + (f" that stand for {sizes.sum():,.0f}," if sizes.sum() > written else "")
    note = f"{rows} and {len(arms):,} arms, with their rows: {each}."
    if on_offer.offered is not None:
        least, most = on_offer.n_offered.min(), on_offer.n_offered.max()
        offered = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        note += f" Each row offers {offered} of them, by {on_offer.column!r}."
    if strays := [arms[arm] for arm in np.flatnonzero(~tried)]:
        note += f" Too rare to judge, and so never chosen by a trained policy: {', '.join(strays)}."
    return note


def _adjusted(confounders: Confounders) -> list[str]:
    lists = {
        "Also adjusted for in the estimates, level by level": confounders.columns,
        "Not adjusted for, as they may have been recorded after the action": confounders.suspects,
    }
    return [f"{what}: {', '.join(names)}." for what, names in lists.items() if names]
