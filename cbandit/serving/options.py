"""The arms that one call chooses among or learns about: the policy's own, or the items that the call brought."""

import zlib
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, MAX_OFFERED, NO_ARM, Catalogue, Logged, Offers
from cbandit.serving.arms import Arms
from cbandit.serving.definition import Definition

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import ReadOptions

MOST_REMEMBERED = 100_000
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Options:
    """The K arms of one call."""

    arms: Arms
    catalogue: Catalogue
    in_policy: Ints | None = (
        None  # (K,): each one's place among the policy's own arms, or NO_ARM. None if the same
    )
    listed: Ints | None = None  # the arms on offer unless a row says otherwise. None for all
    mean_options: Floats | None = None  # (K, m): where only chosen items are known, the mean of their rivals

    def offered(self, n: int, available: Ints | None) -> Ints | None:
        """The (n, width) arms on offer in each row, or None for all."""
        if available is None and self.listed is not None:
            return np.broadcast_to(self.listed, (n, len(self.listed)))
        width = len(self.catalogue) if available is None else available.shape[1]
        if width > MAX_OFFERED:
            raise InputError(
                f"{width:,} items are on offer, and the limit is {MAX_OFFERED:,}. Give fewer items, or say which "
                "are available."
            )
        return available

    def chunks(self, n: int, n_features: int, offered: Ints | None) -> list[slice]:
        """Slices of n rows, each of which takes a few megabytes to decide or learn."""
        width = len(self.catalogue) if offered is None else offered.shape[1]
        if self.mean_options is not None:
            width = 1
        size = max(_VALUES_AT_ONCE // (n_features + width * (self.catalogue.n_features + 1)), 1)
        return [slice(start, start + size) for start in range(0, n, size)]

    def offers(self, contexts: Floats, raw: Any, offered: Ints | None) -> Offers:
        if offered is not None:
            is_all = offered.shape[1] == len(self.catalogue) and (offered != NO_ARM).all()
            offered = None if is_all else offered[:, : (offered != NO_ARM).sum(axis=1).max()].copy()
        return Offers(contexts, self.catalogue, offered, raw)

    def logged(
        self,
        contexts: Floats,
        raw: Any,
        offered: Ints | None,
        arms: Ints,
        net: Floats,
        propensities: Floats | None,
    ) -> Logged:
        """Outcomes as an agent learns them. Each of `arms` must have been on offer."""
        if self.mean_options is not None:
            offers = Offers(contexts, self.catalogue, arms[:, None], raw, average=self.mean_options[arms])
        else:
            offers = self.offers(contexts, raw, offered)
        slots = arms if offers.offered is None else (offers.offered == arms[:, None]).argmax(axis=1)
        return Logged(offers, slots, net, propensities)

    def places_in_policy(self, arms: Ints) -> Ints:
        return arms if self.in_policy is None else np.where(arms == NO_ARM, NO_ARM, self.in_policy[arms])

    def checksums(self, arms: Ints) -> Any:
        """A short text for each of these items, which changes if the item's features do."""
        assert self.catalogue.features is not None
        used, places = np.unique(arms, return_inverse=True)
        features = (self.catalogue.features[used] + 0.0).astype("<f4")
        return np.array([f"i{zlib.crc32(row):08x}" for row in features], object)[places]

    def budget(self, definition: Definition) -> Budget | None:
        """The policy's budget, with the baseline's place among these arms."""
        if (budget := definition.budget) is None or not (budget.binds or self.in_policy is None):
            return None
        if budget.binds and len(self.catalogue) > MAX_ARMS:
            raise InputError(
                f"A budget needs at most {MAX_ARMS} arms, and there are {len(self.catalogue):,}."
            )
        if self.in_policy is None:
            return budget
        if budget.baseline not in self.in_policy:
            raise InputError(
                f"The items lack the budget's baseline, {definition.arms.actions[budget.baseline]!r}."
            )
        return replace(budget, baseline=int((self.in_policy == budget.baseline).argmax()))


class OptionSource:
    """Makes a policy's `Options`. It remembers the items last chosen, so that an outcome need not bring them again."""

    def __init__(self, definition: Definition, catalogue: Catalogue) -> None:
        self._encoding = definition.items
        self._own = Options(definition.arms, catalogue)
        self._chosen: OrderedDict[Hashable, tuple[Floats, Floats]] = OrderedDict()

    @property
    def _has_own_features(self) -> bool:
        own = self._own.catalogue
        return not own.anonymous and (own.features is not None or not own.feature_names)

    def to_choose(
        self, items: Any, read: ReadOptions | None = None, allow_new: Collection[str] = ()
    ) -> Options:
        """The options of a call that brought these items, or none. See `read_items` for the other arguments."""
        if items is None:
            if not self._has_own_features:
                raise InputError(
                    "This policy's options change from round to round, so it has none of its own. Give them as "
                    "items=, or with --items."
                )
            return self._own
        from cbandit.serving.items import listed_arms, read_items

        if self._encoding is None:
            return replace(self._own, listed=listed_arms(self._own.arms, items, read))
        return self._options(*read_items(self._encoding, items, read, allow_new), "the table of items")

    def to_learn(self, actions: Iterable[Any], knows_offers: bool, context: Floats | None = None) -> Options:
        """The options for outcomes of these distinct actions, in a call that brought no items."""
        own = self._own.catalogue
        if not own.items or (knows_offers and self._has_own_features):
            return self._own
        options = self._options(list(actions), None, "the policy")
        assert options.in_policy is not None
        features, means = np.zeros((2, len(options.in_policy), own.n_features))
        for place, name in enumerate(options.catalogue.ids if own.feature_names else ()):
            if keys := [key for key in self._keys(name, context) if key in self._chosen]:
                features[place], means[place] = self._chosen[keys[0]]
            elif own.features is not None and options.in_policy[place] != NO_ARM:
                features[place], means[place] = own.features[options.in_policy[place]], self._mean_item
            else:
                raise InputError(
                    f"The policy does not have the features of {options.arms.actions[place]!r}. Give the items that "
                    "it chose among, as items= or with --items."
                )
        catalogue = replace(options.catalogue, features=features if own.feature_names else None)
        return replace(options, catalogue=catalogue, mean_options=means)

    def has_other_features(self, options: Options) -> bool:
        """Whether any of these items has features that the policy's own table would not give it."""
        features, own = options.catalogue.features, self._own.catalogue.features
        if options.in_policy is None or features is None or options.catalogue.anonymous:
            return False
        if own is None or NO_ARM in options.in_policy:
            return True
        return not np.allclose(features, own[options.in_policy], 1e-6, 1e-6)

    def remember(self, offers: Offers, arms: Ints) -> None:
        """Keep each chosen item's features under its id and, for a single decision, under its context too."""
        catalogue = offers.catalogue
        if catalogue.features is None or not catalogue.items:
            return
        means = offers.mean_option
        for arm, row in zip(*np.unique(arms, return_index=True), strict=True):
            chosen = catalogue.features[arm].copy(), means[row].copy()
            for key in self._keys(catalogue.ids[arm], offers.contexts[0] if len(arms) == 1 else None):
                self._chosen[key] = chosen
                self._chosen.move_to_end(key)
        while len(self._chosen) > MOST_REMEMBERED:
            self._chosen.popitem(last=False)

    def _options(self, actions: Sequence[Any], features: Floats | None, owner: str) -> Options:
        own, catalogue = self._own.arms, self._own.catalogue
        names = tuple(map(str, actions))
        places = np.full(len(names), NO_ARM)
        if not catalogue.anonymous:
            # Models know an item by its id, so one that is written another way takes the policy's spelling.
            written = set(names)
            for place, name in enumerate(names):
                found = own.finder.find(name)
                if found is not None and (own.names[found] == name or own.names[found] not in written):
                    places[place] = found
                    written.add(own.names[found])
        ids = tuple(name if at == NO_ARM else own.names[at] for name, at in zip(names, places, strict=True))
        costs = tuple(0.0 if at == NO_ARM else own.costs[at] for at in places)
        arms = Arms(tuple(actions), costs, own.sign, own.needs_binary, owner=owner)
        return Options(arms, replace(catalogue, ids=ids, features=features), places)

    def _keys(self, name: str, context: Floats | None) -> list[Hashable]:
        exact: list[Hashable] = [] if context is None else [(hash(context.tobytes()), name)]
        return exact if self._own.catalogue.anonymous else [*exact, name]

    @cached_property
    def _mean_item(self) -> Floats:
        assert self._own.catalogue.features is not None
        return np.asarray(self._own.catalogue.features.mean(axis=0))
