"""The arms of one call to a policy in use: its own, or the items that the call brought."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, MAX_OFFERED, NO_ARM, Catalogue, Logged, Offers
from cbandit.serving.arms import Terms
from cbandit.serving.definition import Blueprint

MOST_REMEMBERED = 100_000


@dataclass(frozen=True)
class Menu:
    terms: Terms
    catalogue: Catalogue
    own: Ints | None = None  # (K,): each one's place among the policy's own arms, or NO_ARM. None if the same
    usual: Ints | None = None  # what is on offer where nothing else is said, if that is not all
    averages: Floats | None = None  # (K, m): the mean option of the round in which each was chosen

    def offered(self, n: int, available: Ints | None) -> Ints | None:
        """(n, width), or None for all."""
        if available is None and self.usual is not None:
            return np.broadcast_to(self.usual, (n, len(self.usual)))
        width = len(self.catalogue) if available is None else available.shape[1]
        if width > MAX_OFFERED:
            raise InputError(
                f"{width:,} items are on offer, and the limit is {MAX_OFFERED:,}. Give fewer items, or say which "
                "are available."
            )
        return available

    def offers(self, contexts: Floats, raw: Any, offered: Ints | None) -> Offers:
        if offered is not None:
            full = offered.shape[1] == len(self.catalogue) and (offered != NO_ARM).all()
            offered = None if full else offered[:, : (offered != NO_ARM).sum(axis=1).max()].copy()
        return Offers(contexts, self.catalogue, offered, raw)

    def logged(
        self,
        contexts: Floats,
        raw: Any,
        offered: Ints | None,
        arms: Ints,
        net: Floats,
        chances: Floats | None,
    ) -> Logged:
        """Each of `arms` must have been on offer."""
        if self.averages is not None:
            offers = Offers(contexts, self.catalogue, arms[:, None], raw, average=self.averages[arms])
        else:
            offers = self.offers(contexts, raw, offered)
        slots = arms if offers.offered is None else (offers.offered == arms[:, None]).argmax(axis=1)
        return Logged(offers, slots, net, chances)

    def own_places(self, arms: Ints) -> Ints:
        return arms if self.own is None else np.where(arms == NO_ARM, NO_ARM, self.own[arms])

    def budget(self, blueprint: Blueprint) -> Budget | None:
        """The policy's, with the baseline's place among these arms."""
        if (budget := blueprint.budget) is None or not (budget.binds or self.own is None):
            return None
        if budget.binds and len(self.catalogue) > MAX_ARMS:
            raise InputError(
                f"A budget needs at most {MAX_ARMS} arms, and there are {len(self.catalogue):,}."
            )
        if self.own is None:
            return budget
        if budget.baseline not in self.own:
            raise InputError(
                f"The items lack the budget's baseline, {blueprint.terms.actions[budget.baseline]!r}."
            )
        return replace(budget, baseline=int((self.own == budget.baseline).argmax()))


class Menus:
    """Makes a policy's menus. It remembers the items last chosen, so that an outcome need not bring them again."""

    def __init__(self, blueprint: Blueprint, catalogue: Catalogue) -> None:
        self._blueprint, self._own = blueprint, Menu(blueprint.terms, catalogue)
        self._chosen: OrderedDict[Hashable, tuple[Floats, Floats]] = OrderedDict()

    @property
    def _has_own_features(self) -> bool:
        own = self._own.catalogue
        return not own.anonymous and (own.features is not None or not own.feature_names)

    def to_choose(self, items: Any) -> Menu:
        if items is None:
            if not self._has_own_features:
                raise InputError(
                    "This policy's options change from round to round, so it has none of its own. Give them as "
                    "items=, or with --items."
                )
            return self._own
        from cbandit.serving.item_frames import listed_arms, read_items

        if self._blueprint.items is None:
            return replace(self._own, usual=listed_arms(self._own.terms, items))
        return self._menu(*read_items(self._blueprint.items, items), "the table of items")

    def _menu(self, actions: Sequence[Any], features: Floats | None, holder: str) -> Menu:
        terms, catalogue = self._own.terms, self._own.catalogue
        names = tuple(map(str, actions))
        own = np.full(len(names), NO_ARM)
        if not catalogue.anonymous:
            # Models know an item by its id, so one that is written another way takes the policy's spelling.
            written = set(names)
            for place, name in enumerate(names):
                found = terms.finder.find(name)
                if found is not None and (terms.names[found] == name or terms.names[found] not in written):
                    own[place] = found
                    written.add(terms.names[found])
        ids = tuple(name if at == NO_ARM else terms.names[at] for name, at in zip(names, own, strict=True))
        costs = tuple(0.0 if at == NO_ARM else terms.costs[at] for at in own)
        return Menu(
            Terms(tuple(actions), costs, terms.sign, terms.binary, holder),
            replace(catalogue, ids=ids, features=features),
            own,
        )

    def remember(self, offers: Offers, arms: Ints) -> None:
        """Under its id and, for a single decision, under its context too, as features may differ by round."""
        catalogue = offers.catalogue
        if catalogue.features is None or not catalogue.items:
            return
        averages = offers.mean_option
        for arm, row in zip(*np.unique(arms, return_index=True), strict=True):
            chosen = catalogue.features[arm].copy(), averages[row].copy()
            for key in self._keys(catalogue.ids[arm], offers.contexts[0] if len(arms) == 1 else None):
                self._chosen[key] = chosen
                self._chosen.move_to_end(key)
        while len(self._chosen) > MOST_REMEMBERED:
            self._chosen.popitem(last=False)

    def _keys(self, name: str, context: Floats | None) -> list[Hashable]:
        exact: list[Hashable] = [] if context is None else [(hash(context.tobytes()), name)]
        return exact if self._own.catalogue.anonymous else [*exact, name]

    def to_learn(self, items: Any, actions: Iterable[Any], told: bool, context: Floats | None = None) -> Menu:
        """For the outcomes of these distinct actions. `told` says that the arms on offer are known."""
        own = self._own.catalogue
        if items is not None or not own.items or (told and self._has_own_features):
            return self.to_choose(items)
        menu = self._menu(list(actions), None, "the policy")
        assert menu.own is not None
        features, averages = np.zeros((2, len(menu.own), own.n_features))
        for place, name in enumerate(menu.catalogue.ids if own.feature_names else ()):
            if keys := [key for key in self._keys(name, context) if key in self._chosen]:
                features[place], averages[place] = self._chosen[keys[0]]
            elif own.features is not None and menu.own[place] != NO_ARM:
                features[place], averages[place] = own.features[menu.own[place]], self._average
            else:
                raise InputError(
                    f"The policy does not have the features of {menu.terms.actions[place]!r}. Give the items that "
                    "it chose among, as items= or with --items."
                )
        catalogue = replace(menu.catalogue, features=features if own.feature_names else None)
        return replace(menu, catalogue=catalogue, averages=averages)

    @cached_property
    def _average(self) -> Floats:
        assert self._own.catalogue.features is not None
        return np.asarray(self._own.catalogue.features.mean(axis=0))
