"""Works out the arms that one call chooses among or learns about: the policy's own, or items that the call brought."""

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
from cbandit.core.features import Kind, Layout
from cbandit.core.offers import MAX_ARMS, MAX_OFFERED, NO_ARM, Catalogue, Logged, Offers
from cbandit.serving.arms import Arms
from cbandit.serving.definition import Definition

if TYPE_CHECKING:
    from cbandit.tables.reading.grid import ReadOptions

MOST_REMEMBERED = 100_000
"""The most entries in the memory of chosen items. A single decision adds up to two."""
_VALUES_AT_ONCE = 1 << 20  # the number of feature values in a chunk of rows


@dataclass(frozen=True)
class Options:
    """The K arms of one call, both as the user knows them (`arms`) and as agents do (`catalogue`)."""

    arms: Arms
    catalogue: Catalogue
    # (K,): each arm's index among the policy's own, or NO_ARM for a new item. None if these are the policy's own.
    in_policy: Ints | None = None
    listed: Ints | None = None  # the arms on offer unless a row says otherwise. None for all
    # (K, m): for each item, the mean features of the items that it was chosen among. It is set only for outcomes
    # that come without the items that were on offer.
    mean_options: Floats | None = None

    def with_arms(self, arms: Arms) -> Options:
        """Return the options of these fixed arms, which are the present ones and then any new ones."""
        return replace(self, arms=arms, catalogue=Catalogue(arms.names))

    def offered(self, n: int, available: Ints | None) -> Ints | None:
        """Return the (n, width) arms on offer in each row, or None for all. Refuses more than `MAX_OFFERED`."""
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
        """Split n rows into slices, each of which takes a few megabytes to decide or learn."""
        width = len(self.catalogue) if offered is None else offered.shape[1]
        if self.mean_options is not None:
            width = 1
        size = max(_VALUES_AT_ONCE // (n_features + width * (self.catalogue.n_features + 1)), 1)
        return [slice(start, start + size) for start in range(0, n, size)]

    def offers(self, contexts: Floats, raw: Any, offered: Ints | None, costs: Floats | None = None) -> Offers:
        """Return the rows as an agent takes them, without any slots that are empty in every row.

        `costs` are the (n, K) costs that differ by row, if there are any.
        """
        if offered is not None:
            is_all = offered.shape[1] == len(self.catalogue) and (offered != NO_ARM).all()
            offered = None if is_all else offered[:, : (offered != NO_ARM).sum(axis=1).max()].copy()
        return Offers(contexts, self.catalogue, offered, raw, costs=self._charged(costs))

    def _charged(self, costs: Floats | None) -> Floats | None:
        return None if costs is None else self.arms.cost_weight * costs

    def logged(
        self,
        contexts: Floats,
        raw: Any,
        offered: Ints | None,
        arms: Ints,
        net: Floats,
        propensities: Floats | None,
        costs: Floats | None = None,
    ) -> Logged:
        """Return outcomes as an agent learns them. Each of `arms` must have been on offer in its row."""
        if self.mean_options is not None:
            offers = Offers(contexts, self.catalogue, arms[:, None], raw, average=self.mean_options[arms])
            offers = replace(offers, costs=self._charged(costs))
        else:
            offers = self.offers(contexts, raw, offered, costs)
        slots = arms if offers.offered is None else (offers.offered == arms[:, None]).argmax(axis=1)
        return Logged(offers, slots, net, propensities)

    def places_in_policy(self, arms: Ints) -> Ints:
        """Convert indices among these arms to indices among the policy's own. A new item gets NO_ARM."""
        return arms if self.in_policy is None else np.where(arms == NO_ARM, NO_ARM, self.in_policy[arms])

    def checksums(self, arms: Ints) -> Any:
        """Return a short checksum of each of these items' features, by which a later change in them is noticed."""
        assert self.catalogue.features is not None
        used, places = np.unique(arms, return_inverse=True)
        # Text is left out, since a cold policy's encoding of it changes.
        is_text = Layout.of(self.catalogue.feature_names).mask(Kind.TEXT, Kind.EMBEDDING)
        features = (self.catalogue.features[used].compress(~is_text, axis=1) + 0.0).astype("<f4", "C")
        return np.array([f"i{zlib.crc32(row):08x}" for row in features], object)[places]

    def budget(self, definition: Definition) -> Budget | None:
        """Return the policy's budget with the baseline indexed among these arms, or None if none applies."""
        budget = definition.budget
        if budget is None or (not budget.binds and self.in_policy is not None):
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
    """Makes the `Options` for each call to a policy.

    It remembers the features of recently chosen items, so that an outcome need not bring its item again.
    """

    def __init__(self, definition: Definition, catalogue: Catalogue) -> None:
        self.encoding = definition.items
        self._policy_options = Options(definition.arms, catalogue)
        # A chosen item's features, and the mean features of the items that it was chosen among. Oldest first.
        self._chosen: OrderedDict[Hashable, tuple[Floats, Floats]] = OrderedDict()

    @property
    def _has_fixed_items(self) -> bool:
        """Whether the policy can offer its own arms: they have ids, and any features that they have are fixed."""
        catalogue = self._policy_options.catalogue
        return not catalogue.anonymous and (catalogue.features is not None or not catalogue.feature_names)

    def to_choose(
        self, items: Any, read: ReadOptions | None = None, allow_new: Collection[str] = ()
    ) -> Options:
        """Return the options of a call that brought these items, or the policy's own if `items` is None.

        `read` and `allow_new` are as for `read_items`.
        """
        if items is None:
            if not self._has_fixed_items:
                raise InputError(
                    "This policy's options change from round to round, so it has none of its own. Give them as "
                    "items=, or with --items."
                )
            return self._policy_options
        if isinstance(items, Options):  # they have been read already
            return items
        from cbandit.serving.items import listed_arms, read_items

        if self.encoding is None:
            return replace(self._policy_options, listed=listed_arms(self._policy_options.arms, items, read))
        return self._options_for(*read_items(self.encoding, items, read, allow_new), "the table of items")

    def to_learn(self, actions: Iterable[Any], knows_offers: bool, context: Floats | None = None) -> Options:
        """Return the options for learning outcomes of these distinct actions, in a call that brought no items.

        `knows_offers` says whether the call lists the arms that were available. If it does not, or the policy has no
        fixed items, each item's features come from the memory of recent choices, or else from the policy's own table.
        A single outcome's `context` finds the very choice that it belongs to.
        """
        own_catalogue = self._policy_options.catalogue
        if not own_catalogue.items or (knows_offers and self._has_fixed_items):
            return self._policy_options
        options = self._options_for(list(actions), None, "the policy")
        assert options.in_policy is not None
        features, means = np.zeros((2, len(options.in_policy), own_catalogue.n_features))
        if not own_catalogue.feature_names:
            return replace(options, catalogue=replace(options.catalogue, features=None), mean_options=means)
        for place, name in enumerate(options.catalogue.ids):
            if keys := [key for key in self._memory_keys(name, context) if key in self._chosen]:
                features[place], means[place] = self._chosen[keys[0]]
            elif own_catalogue.features is not None and options.in_policy[place] != NO_ARM:
                features[place] = own_catalogue.features[options.in_policy[place]]
                means[place] = self._mean_item
            else:
                raise InputError(
                    f"The policy does not have the features of {options.arms.actions[place]!r}. Give the items that "
                    "it chose among, as items= or with --items."
                )
        return replace(options, catalogue=replace(options.catalogue, features=features), mean_options=means)

    def has_other_features(self, options: Options) -> bool:
        """Return whether any of these items has features that the policy's own table would not give it."""
        features = options.catalogue.features
        own_features = self._policy_options.catalogue.features
        if options.in_policy is None or features is None or options.catalogue.anonymous:
            return False
        if own_features is None or NO_ARM in options.in_policy:
            return True
        return not np.allclose(features, own_features[options.in_policy], 1e-6, 1e-6)

    def remember(self, offers: Offers, arms: Ints) -> None:
        """Keep each chosen item's features under its id and, for a single decision, under its context too."""
        catalogue = offers.catalogue
        if catalogue.features is None or not catalogue.items:
            return
        means = offers.mean_option
        for arm, row in zip(*np.unique(arms, return_index=True), strict=True):
            chosen = catalogue.features[arm].copy(), means[row].copy()
            for key in self._memory_keys(catalogue.ids[arm], offers.contexts[0] if len(arms) == 1 else None):
                self._chosen[key] = chosen
                self._chosen.move_to_end(key)
        while len(self._chosen) > MOST_REMEMBERED:
            self._chosen.popitem(last=False)

    def _options_for(self, actions: Sequence[Any], features: Floats | None, owner: str) -> Options:
        """Make options of these items, matched to the policy's own by id. Errors say that they belong to `owner`."""
        own_arms = self._policy_options.arms
        catalogue = self._policy_options.catalogue
        names = tuple(map(str, actions))
        places = np.full(len(names), NO_ARM)
        if not catalogue.anonymous:
            # Models know an item by its id, so an id that is spelled another way takes the policy's spelling,
            # unless another item of this call has that spelling.
            names_in_use = set(names)
            for place, name in enumerate(names):
                match = own_arms.finder.find(name)
                if match is None:
                    continue
                spelling = own_arms.names[match]
                if spelling == name or spelling not in names_in_use:
                    places[place] = match
                    names_in_use.add(spelling)
        ids = tuple(
            name if place == NO_ARM else own_arms.names[place]
            for name, place in zip(names, places, strict=True)
        )
        costs = tuple(0.0 if place == NO_ARM else own_arms.costs[place] for place in places)
        arms = replace(own_arms, actions=tuple(actions), costs=costs, spellings=(), owner=owner)
        return Options(arms, replace(catalogue, ids=ids, features=features), places)

    def _memory_keys(self, name: str, context: Floats | None) -> list[Hashable]:
        """Return the keys under which a chosen item is remembered, the most specific first.

        An item without an id is named by its position, which means nothing apart from its context.
        """
        with_context: list[Hashable] = [] if context is None else [(hash(context.tobytes()), name)]
        return with_context if self._policy_options.catalogue.anonymous else [*with_context, name]

    @cached_property
    def _mean_item(self) -> Floats:
        assert self._policy_options.catalogue.features is not None
        return np.asarray(self._policy_options.catalogue.features.mean(axis=0))
