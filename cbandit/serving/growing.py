"""Grows a policy by new arms, levels and columns.

A larger agent is built from the same settings, and takes over what the old one has learned: see `Model.inherit`.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import PolicyBase
from cbandit.agents.training import MOST_SAMPLE_ROWS
from cbandit.agents.transforms import Identity, OfSomeColumns, OneHotFirst, Transform
from cbandit.core.arrays import Ints
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError, note, suggest
from cbandit.core.features import OneHot
from cbandit.core.growth import CannotGrow, Growth
from cbandit.core.streams import Streams
from cbandit.core.wording import fold, listing
from cbandit.logs.support import Support
from cbandit.serving.arms import Arms
from cbandit.serving.batches import Batch
from cbandit.serving.definition import Definition
from cbandit.tables.encoding.encoder import AnyEncoding, Encoder
from cbandit.tables.encoding.growth import blank_row, grown, new_levels, places_among
from cbandit.tables.outcomes import ITEM_CHECKSUM, SCORE


class Additions(NamedTuple):
    """What a policy is about to gain."""

    arms: Arms  # all its arms, with the new ones last
    levels: dict[str, list[str]]  # by column
    columns: Encoder  # of the new columns alone

    @classmethod
    def of_arms(cls, arms: Arms) -> Additions:
        return cls(arms, {}, Encoder((), {}))

    def names(self, definition: Definition) -> list[str]:
        """Name each addition, as in "the arm bundle". The list is empty if there is none."""
        return [
            *(f"the arm {name}" for name in self.arms.names[len(definition.arms.names) :]),
            *(f"the column {name}" for name in self.columns.columns),
            *(f"{listing(levels)} in {column}" for column, levels in self.levels.items()),
        ]


def columns_to_add(
    batch: Batch, definition: Definition, named: Sequence[str], seen: Collection[str], roles: Collection[str]
) -> Encoder:
    """Fit an encoder to the batch's new columns: those that the caller `named`, and those `seen` when choosing.

    Any other column may have been recorded after the action, so it is only pointed out. `roles` are the columns that
    hold the action, the reward and the like.
    """
    known = {fold(name) for name in definition.encoder.columns}
    left_out = {fold(name) for name in (*definition.unused_columns, *definition.encoder.left_out)}
    candidates = {
        fold(name): name
        for name in batch.grid.cells.columns
        if fold(name) not in {*known, *left_out, *map(fold, roles)} and not _is_written_by_choosing(name)
    }
    wanted = []
    for name in named:
        if fold(name) in left_out:
            raise InputError(f"--add-column {name}: training left that column out. Train again to use it.")
        if fold(name) in candidates:
            wanted.append(candidates[fold(name)])
        elif fold(name) not in known:
            others = suggest(name, candidates.values()) if candidates else ""
            raise InputError(f"--add-column {name}: the rows have no such column to spare. {others}".strip())
    was_seen = set(map(fold, seen)) if definition.takes_seen_columns else set()
    taken = [name for key, name in candidates.items() if name in wanted or key in was_seen]
    if others := listing(name for name in candidates.values() if name not in taken):
        note(f"Columns that are not used: {others}. If one was known before the action, see --add-column.")

    parts: list[AnyEncoding] = []
    for name in taken:
        try:
            fitted = Encoder.fit(batch.interpreted(name, "--add-column").to_frame())
            if not fitted.parts:
                raise InputError(f"The column {name!r} is left out as {fitted.left_out[name]}.")
            parts += fitted.parts
        except InputError as error:
            if name in wanted:
                raise InputError(f"--add-column {name}: {error}") from None
            note(str(error))
    return Encoder(tuple(parts), {})


def _is_written_by_choosing(name: str) -> bool:
    is_decision = fold(name).replace("new_", "") in ("action", "propensity", "available")
    return is_decision or name.startswith((SCORE, ITEM_CHECKSUM))


def grow_for_batch(
    definition: Definition, spec: PolicyBase, agent: Agent, batch: Batch, additions: Additions, insist: bool
) -> tuple[Definition, Agent, list[str]]:
    """Grow the policy by a batch's additions and its new levels. Also returns the names of what was added.

    A model that cannot take new features goes on without them, with a note, unless the caller `insist`s.
    """
    only_arms = Additions.of_arms(additions.arms)
    additions = additions._replace(levels=new_levels(definition.encoder, batch.values))
    if spec.contextual and (additions.levels or additions.columns.parts):
        try:
            return *grow(definition, spec, agent, additions, batch), additions.names(definition)
        except CannotGrow as error:
            if insist:
                raise
            note(str(error))
    elif insist and additions.columns.parts:
        raise InputError(f"--add-column: {definition.name} does not look at the context.")
    if names := only_arms.names(definition):
        return *grow(definition, spec, agent, only_arms), names
    return definition, agent, []


def grow(
    definition: Definition, spec: PolicyBase, agent: Agent, additions: Additions, batch: Batch | None = None
) -> tuple[Definition, Agent]:
    """Return a larger definition and agent, and leave the given ones as they are. Raises CannotGrow if it cannot.

    The new features take their scales from the `batch`.
    """
    old = definition.encoder
    encoder = grown(old, additions.levels, additions.columns)
    support = definition.support
    larger = replace(
        definition,
        arms=additions.arms,
        encoder=encoder,
        lacks_example=definition.lacks_example and not encoder.columns,
        support=support
        and _widened(support, places_among(old.features, encoder.features), len(encoder.features)),
        first_encoder=definition.first_encoder or old,
    )
    has_new_arms = len(additions.arms.names) > len(definition.arms.names)
    old_features, features = (
        spec.features_seen(each.features, bool(larger.items)) for each in (old, encoder)
    )
    if features == old_features and not has_new_arms:  # a category has only gained codes
        return larger, agent
    try:
        if any(isinstance(part, CodeSpec) for part in spec.walk()):
            raise CannotGrow("your own code is written for the arms and features that it has.")
        if has_new_arms and _has_arm_features(spec):
            raise CannotGrow("its arms have features, and a new one has none. Use items.")
        return larger, _grown_agent(agent, spec, larger, places_among(old_features, features), batch)
    except CannotGrow as error:
        what = listing(additions.names(definition))
        raise CannotGrow(f"{definition.name} cannot take up {what}: {error}") from None


def _grown_agent(
    agent: Agent, spec: PolicyBase, larger: Definition, places: Ints, batch: Batch | None
) -> Agent:
    """Build the agent of a larger definition. `places` says where the old agent's features are among the new one's."""
    encoder = larger.encoder
    features = spec.features_seen(encoder.features, bool(larger.items))
    one_hot = None if features == encoder.features else OneHot.of(encoder.layout)
    transform = _moved(agent.transform, places, one_hot)
    missing = blank_row(encoder) if one_hot is None else one_hot(blank_row(encoder))
    missing[places] = 0
    growth = Growth(larger.catalogue, places, missing)

    samples = [growth.contexts(rows) for rows in [agent.training_rows()] if len(rows)]
    if batch is not None:
        values = batch.for_encoder(encoder).values
        samples.append(transform(encoder.encode(values.iloc[:: len(values) // MOST_SAMPLE_ROWS + 1])))
    streams = Streams(agent.clock, 0)
    sample = streams("rows").permutation(np.vstack(samples or [missing]))[:MOST_SAMPLE_ROWS]
    setup = replace(larger.setup(Cache(0), streams, sample), feature_names=features)
    larger_agent = spec.build(setup, streams("growth"))
    larger_agent.inherit(agent, growth)
    larger_agent.transform = transform
    return larger_agent


def _moved(transform: Transform, places: Ints, one_hot: OneHot | None) -> Transform:
    """Return the transform for wider contexts, in which the features that it was fitted to are at these places."""
    of_numbers = transform.then if isinstance(transform, OneHotFirst) else transform
    if isinstance(of_numbers, OfSomeColumns):
        of_numbers = OfSomeColumns(of_numbers.transform, places[of_numbers.columns])
    elif not isinstance(of_numbers, Identity):
        of_numbers = OfSomeColumns(of_numbers, places)
    return of_numbers if one_hot is None else OneHotFirst(one_hot, of_numbers)


def _has_arm_features(spec: PolicyBase) -> bool:
    return bool(getattr(getattr(spec, "model", None), "uses_arm_features", False))


def _widened(support: Support, places: Ints, n_features: int) -> Support:
    """Return the same regions for wider contexts, in which the old features have moved to these places."""
    n_sums = support.scores.shape[1]
    scores = np.zeros((n_features, n_sums))
    scores[places] = support.scores
    places = np.append(places, n_features + np.arange(n_sums))
    return replace(support, columns=places[support.columns], scores=scores)
