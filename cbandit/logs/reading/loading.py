"""From a sheet and the user's settings to a log."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.wording import fold
from cbandit.logs.reading.arms import Arms, read_arms
from cbandit.logs.reading.assignment import Assignment
from cbandit.logs.reading.candidates import candidate_columns, read_candidate
from cbandit.logs.reading.cells import read_costs, read_outcomes
from cbandit.logs.reading.confounders import Confounders, ConfounderSearch
from cbandit.logs.reading.log import Log
from cbandit.logs.reading.roles import Roles, column_uses
from cbandit.logs.reading.segments import cut_segments
from cbandit.logs.reading.settings import LogSettings
from cbandit.logs.reading.times import named_times, read_times, unasked_times
from cbandit.logs.reading.units import MIN_UNITS
from cbandit.tables.arms import ArmNames, net_reward, read_budget
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.column import LeftOut
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.offered import unasked_available
from cbandit.tables.outcomes import OPTION, TRACE_COLUMNS, read_weights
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


def load_log(
    sheet: Sheet, settings: LogSettings, drop: Sequence[str] = (), items: Sheet | None = None
) -> Log:
    """Read a log from a table, and from a table of its items if there is one.

    No row is ever skipped, since rows that lack a reward are seldom a fair sample of the rest.
    """
    options: list[str] = []
    names_traces_columns = (fold(settings.action), fold(settings.reward)) == ("action", "reward")
    if names_traces_columns and set(sheet.frame.columns) >= set(TRACE_COLUMNS):
        options = [name for name in sheet.frame.columns if name.startswith(OPTION)]
        settings = settings.but(propensity=settings.propensity or "propensity")
        drop = (*drop, "round", *options)
    if not settings.available:
        settings = settings.but(
            available=_unasked_available(sheet, settings.action, [*drop, *settings.features])
        )
    written = {
        column: name
        for name, candidate in settings.candidates.items()
        for column in candidate_columns(sheet, name, candidate)
    }
    roles = Roles.assign(sheet.frame, settings, drop, list(written))
    sheet, counts = _counted(sheet, roles)
    frame = sheet.frame
    on_offer = read_arms(sheet, roles.named["action"], roles.named.get("available"), items, options, counts)
    actions, arms, tried = on_offer.actions, on_offer.catalogue.ids, on_offer.tried(counts)
    if on_offer.by_slot and settings.baseline is not None:
        raise InputError(
            f"environment.baseline: it needs at most {MAX_ARMS} arms, and the log has {len(arms):,}."
        )
    outcomes = read_outcomes(frame[roles.named["reward"]])
    sign, charges = -1 if settings.minimize else 1, read_costs(settings.costs, arms)
    limit = read_budget(arms, settings.baseline, settings.budget, prefix="environment.")
    policies = {name: read_candidate(sheet, name, one, on_offer) for name, one in settings.candidates.items()}

    encoder = Encoder.fit(frame[roles.features])
    named_time = named_times(frame[roles.named["time"]]) if "time" in roles.named else None
    dates = {name: read_times(frame[name]) for name, why in encoder.left_out.items() if why is LeftOut.DATES}
    times, time_notes = (named_time, []) if named_time else unasked_times(dates)
    dates |= {named_time.column: named_time} if named_time else {}

    assignment = Assignment(sheet, roles, encoder, dates, on_offer, counts.astype(np.float64))
    unit, draws, propensities, caveats = assignment.work_out(settings.propensity, settings.group)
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
    if settings.propensity is None:
        notes += [_UNNAMED_PROPENSITY.format(name) for name in kept.columns if _PROPENSITY_NAME.search(name)]
    notes += encoder.notes
    if not encoder.columns:
        notes.append("No column is left to serve as the context, so no policy can personalise.")
    return Log(
        frame=kept,
        encoder=encoder,
        contexts=encoder.encode(kept),
        actions=actions,
        rewards=net_reward(outcomes, sign, charges[actions]),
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
            for name in (roles.segment(frame, name) for name in settings.by)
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
        counts = read_weights(sheet.frame[roles.named["weight"]])
    if counts.sum() < MIN_UNITS:
        raise InputError(f"The log has {counts.sum()} rows. It needs at least {MIN_UNITS}.")
    return sheet.only(sheet.frame.index[counts > 0]), counts[counts > 0]


def _ids(frame: pd.DataFrame, encoder: Encoder, search: ConfounderSearch) -> list[str]:
    """The columns with levels that the features do not tell apart."""
    ids = [name for name, why in encoder.left_out.items() if why is LeftOut.IDS]
    ids += [part.column for part in _categories(encoder) if part.pooled]
    others = [name for name, why in encoder.left_out.items() if why is LeftOut.FREE_TEXT]
    others += [part.column for part in encoder.parts if part.reads_numbers]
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
