"""What a caller gives a policy in use, as its agent takes it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.serving.definition import Blueprint
from cbandit.serving.options import Menu
from cbandit.tables.encoding.raw import raw_rows, raw_rows_of

if TYPE_CHECKING:
    import pandas as pd

Context = Mapping[str, Any]
_VALUES_AT_ONCE = 1 << 20


class Inputs:
    def __init__(self, blueprint: Blueprint, wants_raw: bool) -> None:
        self._encoder, self._wants_raw = blueprint.encoder, wants_raw
        self._lacks_example, self._column = blueprint.lacks_example, blueprint.available

    def context(self, given: Any) -> Context:
        context = given if type(given) is dict else _as_mapping(given)
        if self._lacks_example and context:
            raise InputError(
                "This policy was made with no `example`, so it would ignore the context. Give Policy some typical "
                "contexts as `example`, or pass none here."
            )
        return context

    def chunks(self, n: int, menu: Menu, offered: Ints | None) -> list[slice]:
        width = (
            1 if menu.averages is not None else len(menu.catalogue) if offered is None else offered.shape[1]
        )
        size = max(
            _VALUES_AT_ONCE // (len(self._encoder.features) + width * (menu.catalogue.n_features + 1)), 1
        )
        return [slice(start, start + size) for start in range(0, n, size)]

    def available(self, context: Context, given: Any) -> Any:
        """Unless they are given, a context may list its arms under the name that the policy's log had."""
        return context.get(self._column) if given is None and self._column else given

    @staticmethod
    def offered(menu: Menu, available: Any) -> Ints | None:
        return menu.offered(1, None if available is None else np.array([menu.terms.offered(available)]))

    def raw(self, context: Context) -> Any:
        return raw_rows(self._encoder, [context]) if self._wants_raw else None

    def encoded(self, frame: pd.DataFrame) -> tuple[Floats, Any]:
        return self._encoder.encode(frame), raw_rows_of(self._encoder, frame) if self._wants_raw else None


def _as_mapping(context: Any) -> Context:
    if isinstance(context, Mapping):
        return context
    if context is None:
        return {}
    if getattr(context, "ndim", None) == 2 and len(context) == 1 and hasattr(context, "to_dict"):
        return dict(context.to_dict("records")[0])
    if getattr(context, "ndim", None) == 1 and hasattr(context, "to_dict"):
        return dict(context.to_dict())
    raise InputError(
        f"A context is a dict from columns to values, or one row of a data frame, and not a {type(context).__name__} "
        "like this. For many rows, use choose_many or update_many."
    )
