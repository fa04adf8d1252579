"""Works out what the settings `features`, `text` and `embedding` ask of a log's columns, and of its items' columns."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.logs.reading.settings import LogSettings
from cbandit.tables.encoding.column import NO_REQUESTS, Requests
from cbandit.tables.reading.sheet import Sheet


def set_apart_items(settings: LogSettings, log: Sheet, items: Sheet | None) -> tuple[LogSettings, Requests]:
    """Return the settings with only the log's own columns in `features` and `text`, and the requests for the items.

    If `features` then lists any column, the text is added to it.
    """
    requests = NO_REQUESTS
    features, text = settings.features, settings.text
    if items is not None:
        in_items = set(map(fold, items.frame.columns))
        of_items = ([name for name in names if fold(name) in in_items] for names in (features, text))
        requests = Requests.of(items.frame, next(of_items), next(of_items), settings.embedding)
        # The action's column holds the items' ids, so a title that is named as text there is the items' own.
        only_in_items = in_items - (set(map(fold, log.frame.columns)) - {fold(settings.action)})
        features, text = (
            tuple(name for name in names if fold(name) not in only_in_items) for names in (features, text)
        )
    Requests.of(log.frame, (), text, None)  # so that a misspelt name is reported under its own key
    return settings.but(features=features and (*features, *text), text=text), requests


def context_requests(settings: LogSettings, frame: pd.DataFrame, roles: Mapping[str, str]) -> Requests:
    """Return the requests for the log's own columns. `roles` has the column of each role that the user named."""
    requests = Requests.of(frame, settings.features, settings.text, settings.embedding)
    for role, column in roles.items():
        if column in requests.text:
            raise InputError(f"environment.text: {column!r} is already the {role}. Name another column.")
    return replace(requests, time=frame[roles["time"]]) if "time" in roles else requests
