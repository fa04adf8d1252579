"""Makes a saved policy one of a log's candidates, by working out how it would have chosen in each row."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.offers import NO_ARM
from cbandit.core.wording import listing
from cbandit.logs.reading.log import Log
from cbandit.serving.batches import read_batch
from cbandit.serving.file import PolicyParts, read_policy
from cbandit.serving.history import file_bounds, fingerprints
from cbandit.serving.policy import policy_from
from cbandit.tables.arms import ArmNames
from cbandit.tables.reading.grid import ReadOptions
from cbandit.tables.reading.sheet import Sheet

_FLATTERED = (
    "The candidate {} has learned from {}, so its estimate flatters it and it is not advised. Judge it on decisions "
    "that came after its last update."
)


def with_saved_candidates(
    log: Log, paths: Mapping[str, Path], sheet: Sheet, items: Sheet | None, file_names: list[str]
) -> Log:
    """Return the log with these saved policies among its candidates. `file_names` are those of the log's files."""
    rows = sheet.frame.loc[log.frame.index]
    candidates = dict(log.candidates)
    notes = []
    flattered = {}
    for name, path in paths.items():
        try:
            parts = read_policy(path, allow_code=False)
            candidates[name], unknown = _probabilities(parts, log, rows, items)
            learned = _learned_part(parts, log, rows, sheet, file_names)
        except InputError as error:
            raise InputError(f"environment.candidates.{name}: {error}") from None
        if unknown:
            notes.append(
                f"The candidate {name} does not know these arms, and is not offered them: {listing(unknown)}."
            )
        if learned:
            flattered[name] = _FLATTERED.format(name, learned)
    return replace(
        log,
        candidates=candidates,
        notes=(*log.notes, *notes, *flattered.values()),
        caveats=(*log.caveats, *flattered.values()),
        flattered=tuple(flattered),
    )


def _probabilities(
    parts: PolicyParts, log: Log, rows: pd.DataFrame, items: Sheet | None
) -> tuple[Floats, list[str]]:
    """Return the policy's probabilities in the columns of `Arms.layout`, and the log's arms that it does not know."""
    definition = parts.definition
    takes_items = definition.items is not None and items is not None
    names = np.array(log.arms, object)
    is_known = np.array([takes_items or definition.arms.finder.search(arm) is not None for arm in log.arms])
    layout = log.on_offer.layout
    offers, offer_of_row = np.unique(np.where(is_known[layout], layout, NO_ARM), axis=0, return_inverse=True)
    if (offers == NO_ARM).all(axis=1).any():
        raise InputError(f"some rows offer none of its arms, which are {listing(definition.arms.names)}.")
    listed = pd.Series([tuple(names[offer[offer != NO_ARM]]) for offer in offers]).take(offer_of_row)
    column = max(rows.columns, key=len) + " available"  # a name that no column has
    by_arm = policy_from(parts, 0).probabilities(
        rows.assign(**{column: listed.to_numpy()}), column, items.frame if items and takes_items else None
    )
    finder = ArmNames(map(str, by_arm.columns))
    places = [finder.search(arm) if known else None for arm, known in zip(log.arms, is_known, strict=True)]
    # The extra column of zeros is for unknown arms, and for empty slots.
    padded = np.pad(by_arm.to_numpy(), ((0, 0), (0, 1)))
    columns = np.array([-1 if place is None else place for place in [*places, None]])
    return np.take_along_axis(padded, columns[layout], axis=1), names[~is_known].tolist()


def _learned_part(
    parts: PolicyParts, log: Log, rows: pd.DataFrame, sheet: Sheet, file_names: list[str]
) -> str:
    """Say which of the log's rows the policy has learned from, as far as its history shows, or return ""."""
    definition = parts.definition
    history = parts.history
    if definition.frozen:  # it has no hashes of rows, so only the files' names can tell
        sources = {name for update in history.updates for name in update.source.split(" + ")}
        return listing(
            f"a file called {name}" for name in file_names if name in sources and "data frame" not in name
        )
    encoder = definition.first_encoder or definition.encoder
    values = read_batch(rows, encoder, ReadOptions(), encoder.columns).values
    hashes = fingerprints(encoder, values, log.arms, log.actions, log.outcomes, log.counts)
    by_file = (
        history.already_learned(hashes[start:stop]) for start, stop in pairwise(file_bounds(sheet, rows))
    )
    count = max(history.already_learned(hashes), sum(by_file))
    return f"{count:,} of these rows" if count else ""
