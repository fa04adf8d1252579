"""Builds a `Log` from a table and the user's settings, with notes on what was done."""

import re
from collections.abc import Container, Sequence

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.wording import fold
from cbandit.learn.blocks import with_blocks_as_levels
from cbandit.logs.reading.arms import Arms, read_arms
from cbandit.logs.reading.assignment import Assignment
from cbandit.logs.reading.balance import BalanceTest
from cbandit.logs.reading.candidates import candidate_columns, read_candidate
from cbandit.logs.reading.cells import read_outcomes
from cbandit.logs.reading.confounders import Confounders, ConfounderSearch
from cbandit.logs.reading.costs import read_cost_limit, read_costs
from cbandit.logs.reading.log import Log
from cbandit.logs.reading.other_outcomes import read_other_outcomes, weighted_total
from cbandit.logs.reading.post_action import PostAction, find_post_action
from cbandit.logs.reading.propensities import FITS_BADLY
from cbandit.logs.reading.rankings import read_ranking
from cbandit.logs.reading.requests import context_requests, set_apart_items
from cbandit.logs.reading.roles import Roles, column_uses
from cbandit.logs.reading.segments import cut_segments
from cbandit.logs.reading.settings import LogSettings
from cbandit.logs.reading.times import detect_times, named_times, read_times
from cbandit.logs.reading.units import MIN_UNITS, arms_within_groups, names_the_groups
from cbandit.tables.arms import ArmNames, net_reward, read_budget
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.column import LeftOut
from cbandit.tables.encoding.encoder import Encoder, refuse_idle_embedding
from cbandit.tables.offered import find_available_column
from cbandit.tables.outcomes import OPTION, TRACE_COLUMNS, read_weights
from cbandit.tables.reading.sheet import Sheet

_PROPENSITY_NAME = re.compile(r"propensity|pscore|^prob(ability)?$", re.IGNORECASE)
_SUBJECT_NAME = re.compile(
    r"(customer|user|client|member|patient|visitor|student|subscriber|household|session|request)[ _]?(id|no|number)?",
    re.IGNORECASE,
)
_UNNAMED_PROPENSITY_NOTE = (
    "{!r} is used as a feature. If it is the probability of the action taken, give it as --propensity."
)
_DATE_DETERMINES_ACTION_CAVEAT = (
    "{!r} all but settles the action. The arms were given at different times, so their difference cannot be told "
    "from change over time."
)
_LATER_SEGMENTS_CAVEAT = "No gain is given by {!r}. The action changes it, so its segments are not alike."
_AVERAGED_REWARD_CAVEAT = (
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
    # A trace that cbandit wrote holds its own propensities, and its round and option columns are not context.
    if names_traces_columns and set(sheet.frame.columns) >= set(TRACE_COLUMNS):
        options = [name for name in sheet.frame.columns if name.startswith(OPTION)]
        settings = settings.but(propensity=settings.propensity or "propensity")
        drop = (*drop, "round", *options)
    if not settings.available:
        settings = settings.but(
            available=_detect_available(sheet, settings.action, [*drop, *settings.features])
        )
    settings, item_requests = set_apart_items(settings, sheet, items)
    candidate_of_column = {
        column: name
        for name, candidate in settings.candidates.items()
        for column in candidate_columns(sheet, name, candidate)
    }
    roles = Roles.assign(sheet.frame, settings, drop, list(candidate_of_column))
    sheet, counts = _weighted_rows(sheet, roles)
    frame = sheet.frame
    on_offer = read_arms(
        sheet, roles.named["action"], roles.named.get("available"), items, options, counts, item_requests
    )
    actions = on_offer.actions
    arms = on_offer.catalogue.ids
    tried = on_offer.tried(counts)
    if on_offer.by_slot and settings.baseline is not None:
        raise InputError(
            f"environment.baseline: it needs at most {MAX_ARMS} arms, and the log has {len(arms):,}."
        )
    outcomes = read_outcomes(frame[roles.named["reward"]])
    sign = -1 if settings.minimize else 1
    other_outcomes = read_other_outcomes(frame, settings.outcomes, sign)
    costs = read_costs(settings.costs, settings.cost_weight, frame, on_offer)
    budget = read_budget(arms, settings.baseline, settings.budget, prefix="environment.")
    budget = read_cost_limit(settings.cost_limit, budget, costs, on_offer, counts)
    candidates = {
        name: read_candidate(sheet, name, candidate, on_offer)
        for name, candidate in settings.candidates.items()
    }
    rankings = {
        name: read_ranking(frame, name, ranking, arms, budget) for name, ranking in settings.rankings.items()
    }

    requests = context_requests(settings, frame, roles.named)
    encoder = Encoder.fit(frame[roles.features], requests)
    refuse_idle_embedding(requests, encoder, *([on_offer.encoding.encoder] if on_offer.encoding else []))
    named_time = named_times(frame[roles.named["time"]]) if "time" in roles.named else None
    dates = {name: read_times(frame[name]) for name in encoder.date_columns}
    times, time_notes = (named_time, []) if named_time else detect_times(dates)
    if named_time:
        dates[named_time.column] = named_time

    assignment = Assignment(sheet, roles, encoder, dates, on_offer, counts.astype(np.float64), outcomes)
    unit, draws, propensities, caveats = assignment.work_out(settings.propensity, settings.group)
    doubts_propensities = any(FITS_BADLY in caveat for caveat in caveats)
    caveats += assignment.heavy_ids(unit)
    group_column = unit.column if unit else None
    groups = unit.groups if unit else None

    def encoded_without(columns: Container[str]) -> tuple[Encoder, Floats]:
        refitted = encoder
        if any(name in columns for name in encoder.columns):
            refitted = Encoder.fit(frame[[name for name in roles.features if name not in columns]], requests)
        return refitted, refitted.encode(frame[list(refitted.columns)])

    # A category that names the unit of assignment is not also a feature, unless the user listed it as one.
    unwanted = {
        name
        for name in {part.column for part in _categories(encoder)} - roles.asked_for
        if name == group_column or names_the_groups(frame[name], groups)
    }
    encoder, contexts = encoded_without(unwanted)
    imbalances = {}
    if not on_offer.by_slot and tried.sum() > 1:  # among very many items, each has too few rows for the test
        # If rows that share an arm were taken as independent, every trait of a customer would look unbalanced.
        clusters = assignment.found_groups(propensities) if settings.group is False else groups
        test = BalanceTest.of(on_offer, tried, propensities, clusters, assignment.counts)
        imbalances = test.imbalances(encoder, contexts)
    post_action = PostAction()
    if propensities is not None and not doubts_propensities:
        columns = with_blocks_as_levels(frame, encoder.layout, contexts, outcomes, groups)
        columns = encoder.with_durations_as_numbers(columns)
        post_action = find_post_action(columns, imbalances, roles.asked_for, actions, outcomes)
    caveats += post_action.caveats
    if post_action.columns:
        encoder, contexts = encoded_without({*unwanted, *post_action.columns})
    by = [roles.segment(frame, name) for name in settings.by]
    caveats += [_LATER_SEGMENTS_CAVEAT.format(name) for name in by if name in post_action.columns]

    search = ConfounderSearch(actions, outcomes, draws)
    ids = _id_columns(frame, encoder, search) if propensities is None else []
    confounders = search.find(
        {name: frame[name] for name in ids if name != group_column},
        {name: date for name, date in dates.items() if name != group_column},
        times,
    )
    caveats += [_DATE_DETERMINES_ACTION_CAVEAT.format(name) for name in confounders.settling]
    features = frame[list(encoder.columns)]
    if (
        counts.mean() >= MIN_UNITS
        and not features.assign(**{roles.named["action"]: actions}).duplicated().any()
    ):
        caveats.append(_AVERAGED_REWARD_CAVEAT.format(roles.named["reward"]))

    notes = [
        *sheet.notes_on([*roles.named.values(), *encoder.columns]),
        _size_note(on_offer, assignment.sizes, tried, len(frame)),
        *on_offer.notes,
    ]
    if unit:
        notes.append(f"{unit.groups.max() + 1:,} groups by {unit.column}, kept whole in folds and intervals.")
    notes += [*caveats, *time_notes]
    if propensities is None:
        notes += _adjustment_notes(confounders)
    if settings.propensity is None:
        notes += [
            _UNNAMED_PROPENSITY_NOTE.format(name)
            for name in features.columns
            if _PROPENSITY_NAME.search(name)
        ]
    if budget and settings.baseline is None:
        notes.append(f"The baseline is {arms[budget.baseline]!r}, which costs least.")
    notes += encoder.notes
    if not encoder.columns:
        notes.append("No column is left to serve as the context, so no policy can personalise.")
    return Log(
        frame=features,
        encoder=encoder,
        contexts=contexts,
        actions=actions,
        rewards=net_reward(weighted_total(outcomes, other_outcomes), sign, costs.weight * costs.of(actions)),
        propensities=propensities,
        groups=groups,
        arms_within_groups=arms_within_groups(groups, actions),
        counts=counts if counts.max() > 1 else None,
        draws=draws,
        times=times,
        confounders=confounders,
        imbalances={name: imbalances[name] for name in encoder.columns if name in imbalances},
        on_offer=on_offer,
        tried=tried,
        notes=tuple(notes),
        caveats=tuple(caveats),
        sign=sign,
        costs=costs,
        outcomes=outcomes,
        reward_column=roles.named["reward"],
        other_outcomes=other_outcomes,
        candidates=candidates,
        budget=budget,
        rankings=rankings,
        segments={
            name: cut_segments(frame[name], sheet.labels(name), counts, dates.get(name))
            for name in by
            if name not in post_action.columns
        },
        sequential=settings.sequential,
        subject=_subject(frame) if counts.max() == 1 else "row",
        uses=column_uses(
            list(frame.columns),
            roles,
            candidate_of_column,
            encoder,
            confounders,
            group_column,
            times,
            post_action.columns,
        ),
    )


def _subject(frame: pd.DataFrame) -> str:
    """Return what a row stands for: "customer" if a column such as customer_id never repeats, and otherwise "row"."""
    for name in frame.columns:
        if (found := _SUBJECT_NAME.fullmatch(name)) and frame[name].is_unique:
            return found[1].lower()
    return "row"


def _detect_available(sheet: Sheet, action: str, spoken_for: Sequence[str]) -> str | None:
    """Return the column called "available" if it lists the arms on offer and was not dropped or made a feature."""
    named = [name for name in sheet.frame.columns if fold(name) == "available"]
    if not named or "available" in map(fold, spoken_for):
        return None
    actions = sheet.labels(find_column(sheet.frame, action, "environment.action"))
    return find_available_column(sheet.grid.cells[named], ArmNames(actions.dropna().unique()))


def _weighted_rows(sheet: Sheet, roles: Roles) -> tuple[Sheet, Ints]:
    """Drop the rows whose weight is 0. Returns the rest, and how many decisions each of them stands for."""
    counts = np.ones(len(sheet.frame), np.int64)
    if "weight" in roles.named:
        counts = read_weights(sheet.frame[roles.named["weight"]])
    if counts.sum() < MIN_UNITS:
        raise InputError(f"The log has {counts.sum()} rows. It needs at least {MIN_UNITS}.")
    return sheet.only(sheet.frame.index[counts > 0]), counts[counts > 0]


def _id_columns(frame: pd.DataFrame, encoder: Encoder, search: ConfounderSearch) -> list[str]:
    """Return the id-like columns whose levels the features do not tell apart, and which may therefore confound."""
    ids = [name for name, why in encoder.left_out.items() if why is LeftOut.IDS]
    ids += [part.column for part in _categories(encoder) if part.pooled]
    others = [name for name, why in encoder.left_out.items() if why is LeftOut.FREE_TEXT]
    others += [part.column for part in encoder.parts if part.reads_numbers]
    return ids + [name for name in others if search.is_disguised_id(frame[name])]


def _categories(encoder: Encoder) -> list[Category]:
    return [part for part in encoder.parts if isinstance(part, Category)]


def _size_note(on_offer: Arms, sizes: Floats, tried: Bools, n_file_rows: int) -> str:
    """Describe the number of rows and arms, each arm's rows, the sizes of the offers, and any stray arms."""
    arms = on_offer.catalogue.ids
    by_arm = ", ".join(f"{arm} ({size:,.0f})" for arm, size in zip(arms, sizes, strict=True))
    rows = f"{n_file_rows:,} rows" + (
        f" that stand for {sizes.sum():,.0f}," if sizes.sum() > n_file_rows else ""
    )
    note = f"{rows} and {len(arms):,} arms, with their rows: {by_arm}."
    if on_offer.offered is not None:
        least, most = on_offer.n_offered.min(), on_offer.n_offered.max()
        offered = f"{least:,} to {most:,}" if least < most else f"{most:,}"
        note += f" Each row offers {offered} of them, by {on_offer.column!r}."
    if strays := [arms[arm] for arm in np.flatnonzero(~tried)]:
        note += f" Too rare to judge, and so never chosen by a trained policy: {', '.join(strays)}."
    return note


def _adjustment_notes(confounders: Confounders) -> list[str]:
    lists = {
        "Also adjusted for in the estimates, level by level": confounders.columns,
        "Not adjusted for, as they may have been recorded after the action": confounders.suspects,
    }
    return [f"{what}: {', '.join(names)}." for what, names in lists.items() if names]
