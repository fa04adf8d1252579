"""Adapts any model to items: it sees a single arm, whose rows join a round's context to an item's features."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.blocks import Block
from cbandit.core.growth import Growth
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.state import (
    Shape,
    Stateful,
)
from cbandit.models.base import Model, Setup
from cbandit.models.items.effects import (
    Effects,
    add_errors,
    effects_at,
    new_effects,
    with_capacity,
)
from cbandit.models.items.keys import flagged_keys, keys_of, with_flags

ONE_ARM = Catalogue(("any",))
_SAMPLE_ROWS = 5000  # the most rows in the sample that the inner model is built from
# The effects skip this many first rewards, whose errors reflect an untrained model and not their ids.
_WARM_UP = 10


def paired_rows(offers: Offers, flagged: Ints, crossed: bool) -> Floats:
    """Return a row for each offered item: its round's context x, then its features and flags a.

    If `crossed` is set, the products a ⊗ x follow.
    """
    rows, slots = np.nonzero(offers.arms != NO_ARM)
    x = offers.contexts[rows]
    a = with_flags(offers, flagged)[rows, slots]
    products = [x * column[:, None] for column in a.T] if crossed else []
    return np.hstack([x, a, *products])


def sample_offers(setup: Setup) -> Offers:
    """Return a random sample of the items offered in the first rounds, each as a round of its own."""
    offers = setup.offers
    rows, slots = np.nonzero(offers.arms != NO_ARM)
    kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS])
    return offers.at(rows[kept], slots[kept])


class SharedState(NamedTuple):
    flagged: Annotated[Ints, Shape("flags")]  # the keys of the ids that have a one-hot feature
    effects: Effects
    rewards: int  # the number of rewards learned


class SharedRegression(Model):
    """One regression for all items, plus a random effect for each id.

    The effects are estimated from the regression's errors on rows that it had not yet learned.
    """

    state: SharedState

    def __init__(self, setup: Setup, build: Callable[[Setup], Model], crossed: bool = False) -> None:
        """`build` makes the inner model, and `crossed` gives it the products of the context and the item's features.

        A linear model needs those products, or the context could change no choice.
        """
        super().__init__(setup.catalogue)
        flagged = flagged_keys(setup.catalogue)
        self._crossed = crossed
        sample = paired_rows(sample_offers(setup), flagged, crossed)
        names = tuple(f"x{j + 1}" for j in range(sample.shape[1]))
        self.model = build(replace(setup, catalogue=ONE_ARM, sample=sample, feature_names=names, first=None))
        self.estimates_rewards = self.model.estimates_rewards
        self.state = SharedState(flagged, new_effects(), 0)
        self.sizes |= {"d": setup.n_features, "flags": len(flagged)}

    def _paired(self, logged: Logged) -> Logged:
        """Return the chosen items' rows as the inner model learns them."""
        chosen = logged.chosen()
        return replace(
            chosen, offers=Offers(paired_rows(chosen.offers, self.state.flagged, self._crossed), ONE_ARM)
        )

    def _add_errors(self, rows: Logged, keys: Ints) -> None:
        """Update the ids' effects with the inner model's errors on these rows, which it must not have learned."""
        errors = rows.rewards - self.model.predict(rows.offers, Needs()).mean[:, 0]
        self.state = self.state._replace(effects=with_capacity(self.state.effects, len(rows)))
        add_errors(self.state.effects, keys, errors, 1 / rows.weights)

    def fit(self, logged: Logged) -> None:
        rows = self._paired(logged)
        keys = keys_of(logged.offers.catalogue)[logged.arms]
        self.state = self.state._replace(effects=new_effects(), rewards=len(rows))
        if keys.any() and len(rows) >= 2 * _WARM_UP:
            # Two-fold cross-fitting gives each row an error from a model that has not seen it.
            half = np.random.default_rng(0).permutation(len(rows)) % 2 == 0
            for held_out in (half, ~half):
                self.model.fit(rows[~held_out])
                self._add_errors(rows[held_out], keys[held_out])
        self.model.fit(rows)

    def update(self, logged: Logged) -> None:
        if not self.model.learns_by_row:
            return
        rows = self._paired(logged)
        keys = keys_of(logged.offers.catalogue)[logged.arms]
        if keys.any():
            for row in range(len(rows)):
                if self.state.rewards + row >= _WARM_UP:
                    self._add_errors(rows[row : row + 1], keys[row : row + 1])
                self.model.update(rows[row : row + 1])
        else:
            self.model.update(rows)
        self.state = self.state._replace(rewards=self.state.rewards + len(rows))

    def inherit(self, smaller: Self, growth: Growth) -> None:
        d = len(growth.missing)
        m = self.catalogue.n_features + len(self.state.flagged)
        # Where the columns of `paired_rows` have moved to. Each of an item's features may have d products.
        starts = d + m + d * np.arange(m if self._crossed else 0)
        places = np.r_[growth.places, d + np.arange(m), (starts[:, None] + growth.places).ravel()]
        missing = np.pad(growth.missing, (0, m + d * len(starts)))
        self.model.inherit(smaller.model, Growth(ONE_ARM, places, missing))
        self.state = deepcopy(smaller.state)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if self.model.learns_by_row:
            super().play(offers, block, rule)
        else:
            self.choose(offers, block, rule)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        filled = offers.arms != NO_ARM
        rows = Offers(paired_rows(offers, self.state.flagged, self._crossed), ONE_ARM)
        shared = self.model.predict(rows, Needs(needs.sd, needs.joint))
        effect_mean, effect_variance = effects_at(
            self.state.effects, keys_of(offers.catalogue)[offers.arms[filled]]
        )
        mean, sd = np.zeros((2, *filled.shape))
        mean[filled] = shared.mean[:, 0] + effect_mean
        sd[filled] = np.sqrt(shared.sd[:, 0] ** 2 + effect_variance)
        return Prediction(
            mean, sd, _by_slot(shared.root, filled), statistics=_by_slot(shared.statistics, filled)
        )

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.model}

    def training_rows(self) -> Floats:
        return super().training_rows()[:, : self.sizes["d"]]


def _by_slot(by_option: Floats, filled: Bools) -> Floats:
    """Spread an (options, 1, s) array over the filled slots of an (n, width, s) one. An empty array stays as it is."""
    if not len(by_option):
        return by_option
    table = np.zeros((*filled.shape, by_option.shape[2]))
    table[filled] = by_option[:, 0]
    return table
