"""Builds a cold policy, one that has learned nothing yet, from the arguments of `Policy`."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cbandit.agents.training import MOST_SAMPLE_ROWS, Trainer
from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError, suggest, warn
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import MAX_ARMS, MAX_ITEMS, MAX_OFFERED
from cbandit.core.outline import ItemsOutline, Outline
from cbandit.core.streams import Streams
from cbandit.core.wording import fold
from cbandit.serving.arms import Arms
from cbandit.serving.definition import define, read_settings
from cbandit.serving.file import PolicyParts
from cbandit.serving.history import History
from cbandit.serving.items import item_frame
from cbandit.tables.arm_features import KEY_NAME
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.column import ID_NAME, LeftOut, Requests
from cbandit.tables.encoding.encoder import Encoder, refuse_idle_embedding
from cbandit.tables.encoding.identifiers import is_prose
from cbandit.tables.encoding.items import ItemEncoding
from cbandit.tables.offered import find_available_column
from cbandit.tables.options import require_filled
from cbandit.tables.reading.frames import as_pandas
from cbandit.tables.reading.notation import notation_of
from cbandit.tables.reading.sheet import read_sheet, sheet_from_frame

_FEWEST_EXAMPLES = 2  # one row cannot show how a column varies


class ColumnChoices(NamedTuple):
    """The arguments of `Policy` that say how to use the columns of its example and its items."""

    features: Collection[str] = ()
    text: Collection[str] = ()
    embedding: str | os.PathLike[str] | None = None
    will_learn: bool = True  # whether the encoding of text improves as texts come

    def requests(self, frame: pd.DataFrame) -> Requests:
        """Return what they ask of one of the two tables. It passes over names that may be the other's."""
        present = set(map(fold, frame.columns))
        features, text = (
            [name for name in names if fold(name) in present] for names in (self.features, self.text)
        )
        requests = Requests.of(
            frame, features, text, os.fspath(self.embedding) if self.embedding else None, ""
        )
        return replace(requests, will_learn=self.will_learn)

    def check_used(self, *encoders: Encoder) -> None:
        """Refuse a name that is in neither table, and an embedding that has no text."""
        known = [name for encoder in encoders for name in (*encoder.columns, *encoder.left_out)]
        for key, names in (("features", self.features), ("text", self.text)):
            for name in names:
                if fold(name) not in map(fold, known):
                    hint = suggest(name, known) if known else "Give `example` or `items`, with that column."
                    raise InputError(f"{key}: there is no column {name!r}. {hint}")
        refuse_idle_embedding(Requests(embedding=str(self.embedding or "")), *encoders)


_NO_CHOICES = ColumnChoices()


def cold_start(
    policy: str | Mapping[str, Any] | type,
    arms: Sequence[Any] | None,
    example: Any,
    seed: int,
    explore: float | str,
    minimize: bool,
    costs: Mapping[Any, float | str],
    horizon: int | None,
    items: Any = None,
    item: str | None = None,
    columns: ColumnChoices = _NO_CHOICES,
) -> PolicyParts:
    """Check the arguments of `Policy`, and build a policy that has learned nothing."""
    streams = Streams(seed, 0)
    item_encoding = item_features = None
    if items is not None:
        item_encoding, arms, item_features = _read_items(items, item, arms, columns)
        # An item without an id is remembered by its encoded context, which therefore must not change.
        columns = columns._replace(will_learn=item_encoding.key is not None)
    elif item is not None:
        raise InputError(f"item = {item!r}: it names a column of `items`, which is not given.")
    most_arms = MAX_ARMS if item_encoding is None else MAX_ITEMS
    cache = Cache(streams.seed)
    policy_arms = _checked_arms(() if arms is None else arms, minimize, costs, most_arms)
    name = policy if isinstance(policy, str) else getattr(policy, "__name__", "policy")
    if isinstance(policy, type):
        user_class = policy
        policy = {"python": f"{policy.__module__}:{policy.__name__}"}
        # With the class already in the cache, its name need not be importable.
        cache.once(("code", policy["python"]), lambda: user_class)
    spec = read_settings(policy if isinstance(policy, str) else dict(policy), cache)
    if spec.batch:
        raise InputError(
            f"{name}: it learns from a whole log at once and never explores, so it cannot start cold. Train it "
            "with `evaluate` and then `train`, or start with auto."
        )

    encoder, sample, available = _fit_encoder(example, policy_arms, streams("rows"), columns)
    columns.check_used(encoder, *([item_encoding.encoder] if item_encoding else []))
    # A model that needs rewards of 0 or 1 is let through here, since each reward is checked as it comes.
    outline = Outline(len(sample), policy_arms.names, encoder.features, binary=True)
    if item_encoding is not None:
        width = min(len(policy_arms.names), MAX_OFFERED)
        items_outline = ItemsOutline(
            policy_arms.names, item_encoding.encoder.features, width, item_encoding.key is None
        )
        outline = replace(outline, arms=items_outline.tallied, items=items_outline)
    spec.check(outline, cache)
    if getattr(getattr(spec, "model", None), "variance", None) == "profile":
        raise InputError("model.variance = profile: it needs training rounds. Allowed: pooled, or a number.")
    refuse_beyond_memory(spec.memory(outline, 0, 0), f"The policy {name}", "Use fewer columns or arms.")
    definition, spec = define(
        name,
        spec,
        policy_arms,
        encoder,
        cache,
        streams,
        explore=explore,
        horizon=horizon,
        lacks_example=example is None and spec.contextual,
        available=available,
        items=item_encoding,
        item_features=item_features,
    )
    agent = Trainer(definition.setup(cache, streams, sample)).agent(name, spec)
    return PolicyParts(definition, spec, agent, History())


def _read_items(
    items: Any, item: str | None, arms: Sequence[Any] | None, columns: ColumnChoices
) -> tuple[ItemEncoding, list[Any], Floats | None]:
    """Fit an encoding to a table of items. Returns the encoding, the items' ids and their (K, m) features.

    `item` names the column of ids, and `arms` picks and orders the items. An id that repeats, as in a long table,
    keeps its last row. The features are None if the table has none, or if nothing gives the items ids.
    """
    if isinstance(items, str | os.PathLike):
        sheet = read_sheet(Path(items))
    else:
        items = item_frame(items)
        sheet = sheet_from_frame(items.reset_index(drop=True), keep_rows=True)
    frame = sheet.frame
    requests = columns.requests(frame)
    # Prefer a column that is named like ids and is unique, then any so named, then any unique one of words.
    id_columns = [name for name in frame.columns if KEY_NAME.search(name)]
    id_columns = [name for name in id_columns if frame[name].is_unique] or id_columns
    words = sorted(frame.select_dtypes(["str", "category"]).columns, key=lambda name: name in requests.text)
    id_columns = id_columns or [name for name in words if frame[name].is_unique]
    key = find_column(frame, item, "item") if item is not None else next(iter(id_columns), None)
    encoding = ItemEncoding.fit(
        frame[[name for name in frame.columns if name in {key, *requests.wanted(frame.columns)}]],
        key,
        requests,
    )
    _warn_of_left_out("items", encoding.encoder.left_out)
    if key in words and key not in requests.text and is_prose(frame[key].dropna().astype("str")):
        warn(f"items: {key!r} serves only as the items' ids. To use its words too, give text=[{key!r}].")
    features = encoding.encoder.encode(frame) if encoding.encoder.columns else None
    encoding = replace(encoding, encoder=encoding.encoder.with_notation(notation_of(sheet)))
    if key is None:
        if features is None or (arms is not None and len(arms) != len(frame)):
            raise InputError("items: no column holds their ids. Name it with item=.")
        if arms is None:
            return encoding, list(range(min(len(frame), MAX_OFFERED))), None
        return replace(encoding, key="item"), list(arms), features
    has_typed_ids = isinstance(items, pd.DataFrame) and key in items
    labels = items[key] if has_typed_ids else sheet.labels(key)
    require_filled(labels, "the item is blank.")
    row_of_id = {label: row for row, label in enumerate(labels.tolist())}
    ids = list(row_of_id)
    rows = list(row_of_id.values())
    if arms is not None:
        table_arms = Arms(tuple(ids), (), owner="the table of items")
        ids = list(arms)
        rows = [rows[table_arms.place(arm)] for arm in arms]
    return encoding, ids, None if features is None else features[rows]


def _checked_arms(
    arms: Sequence[Any], minimize: bool, costs: Mapping[Any, float | str], most_arms: int
) -> Arms:
    """Check the user's arms and costs, and return them as `Arms`."""
    actions: tuple[Any, ...] = ()
    if not isinstance(arms, str | int):
        actions = tuple(arm.item() if isinstance(arm, np.generic) else arm for arm in arms)
    are_names_or_numbers = all(isinstance(arm, str | int | float) and arm == arm for arm in actions)  # no NaN
    if not 2 <= len(actions) <= most_arms or not are_names_or_numbers:
        raise InputError(
            f"arms: list from 2 to {MAX_ARMS} names or numbers, or give from 2 to {MAX_ITEMS:,} items."
        )
    if min(len(set(actions)), len(set(map(str, actions)))) < len(actions):
        raise InputError("arms: an arm is listed twice.")
    checked = Arms(actions, (), -1 if minimize else 1)
    cost_by_arm = [0.0] * len(actions)
    columns = {}
    for arm, cost in costs.items():
        if isinstance(cost, str):
            columns[checked.names[checked.place(arm)]] = cost
            continue
        if not isinstance(cost, int | float | np.number) or not math.isfinite(cost):
            raise InputError(f"costs: the cost of {arm!r} is {cost!r}, which is not a finite number.")
        cost_by_arm[checked.place(arm)] = float(cost)
    return replace(checked, costs=tuple(cost_by_arm), cost_columns=columns)


def _fit_encoder(
    example: Any, arms: Arms, rng: np.random.Generator, columns: ColumnChoices
) -> tuple[Encoder, Floats, str | None]:
    """Fit the encoder to the example contexts.

    Also returns a sample of the encoded contexts, and the name of the column that lists each row's available arms, if
    there is one. The sample is shuffled, since the example may be sorted by anything.
    """
    if example is None:
        return Encoder.fit(pd.DataFrame()), np.zeros((1, 0)), None
    sheet = (
        read_sheet(Path(example))
        if isinstance(example, str | os.PathLike)
        else sheet_from_frame(as_pandas(example))
    )
    available = find_available_column(sheet.grid.cells, arms.finder)
    frame = sheet.frame.drop(columns=available or [])
    requests = columns.requests(frame)
    frame = frame[[name for name in frame.columns if name in requests.wanted(frame.columns)]]
    examples = [name for name in frame.columns if name in requests.named or not ID_NAME.search(name)]
    encoder = Encoder.fit(frame, replace(requests, examples=examples))
    encoder = encoder.with_notation(notation_of(sheet))
    if len(frame) < _FEWEST_EXAMPLES or not encoder.columns:
        raise InputError(
            " ".join(
                [
                    "example: no column can serve as the context. Give more rows, which show how each varies.",
                    *(f"As it is, {_left_out_message(*pair)}" for pair in encoder.left_out.items()),
                ]
            )
        )
    _warn_of_left_out("example", encoder.left_out)
    rows = rng.permutation(len(frame))[:MOST_SAMPLE_ROWS]
    return encoder, encoder.encode(frame.iloc[rows]), available


def _warn_of_left_out(table: str, left_out: Mapping[str, LeftOut]) -> None:
    for name, reason in left_out.items():
        warn(f"{table}: {_left_out_message(name, reason)}")


def _left_out_message(name: str, reason: LeftOut) -> str:
    """Say that a column is left out and, if there is a way, which argument of `Policy` has it used."""
    remedies = {
        LeftOut.FREE_TEXT: f" To use it, give text=[{name!r}].",
        LeftOut.LISTS: f" To use lists of words, give text=[{name!r}]. Lists of numbers must have one length.",
        LeftOut.IDS: " To use it, list it in `features` with the other columns.",
        LeftOut.DATES: " To use it, list it in `features` with the other columns.",
        LeftOut.CONSTANT: " To use it, give rows in which it varies.",
    }
    return f"the policy will ignore {name!r}, which was left out as {reason}.{remedies.get(reason, '')}"
