"""One split of a log into folds, with the models that were fitted across them."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers
from cbandit.core.streams import Streams
from cbandit.core.wording import listing
from cbandit.learn.nuisance.choices import ChoiceModel
from cbandit.learn.nuisance.folds import SINGLE_ROWS, cross_fit, deal, single_rows
from cbandit.learn.nuisance.models import Logger, Models
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.logs.reading.log import Log
from cbandit.logs.regions import Assignments, left_to_chance
from cbandit.logs.support import Support
from cbandit.models.uplift.items import expected_rewards, learn_item_uplift
from cbandit.models.uplift.rows import ItemRows

_RULE = (
    "The actions seem to follow a fixed rule: the more rows a model sees, the more surely it predicts them. Such a "
    "log cannot show what another action would have earned. If chance did play a part, give the propensities."
)


@dataclass(frozen=True)
class Split:
    """The log's rows as pieces. A row is one piece, unless it stands for many and so lies in several folds."""

    log: Log
    rows: Ints  # each piece's row of the log
    counts: Ints | None
    folds: Ints
    sample: Sample
    propensities: Floats  # as stated, or else estimated
    offered: Bools  # in the columns of `Arms.layout`: the arms that can be judged, among which trained policies choose
    caveats: list[str]
    models: Models
    streams: Streams

    def __getstate__(self) -> dict[str, object]:
        """A worker only trains and asks policies, and the models hold two more copies of the contexts."""
        return {name: value for name, value in vars(self).items() if name != "models"}

    @cached_property
    def evaluator(self) -> Evaluator:
        """It fits the reward model, which training alone does not need."""
        arms, rng = self.log.on_offer, self.streams("reward model")
        has_features = arms.catalogue.feature_names and not self.models.factors and self.counts is None
        if arms.by_slot or has_features:
            expected = cross_fit(self.folds, self.offered.shape[1], partial(self._by_features, rng))
        else:
            expected = self.models.expected_rewards(self.sample.rewards, rng)
        return Evaluator(self.sample, arms.taken[self.rows], self.propensities, expected, self.offered)

    def _by_features(self, rng: np.random.Generator, train: Bools, test: Bools) -> Floats:
        """Items have few rows each, so their rewards are predicted through what they share."""
        no_flags, rewards = np.empty(0, np.int64), self.sample.rewards
        fit = learn_item_uplift(ItemRows.of(self.shown(self.single(train)), no_flags), rng, thorough=False)
        expected = expected_rewards(fit, self.log.offers(self.rows[test]), no_flags)
        return np.clip(expected, rewards.min(), rewards.max())

    @cached_property
    def layout(self) -> Ints | None:
        """That of `Arms`, for the pieces. None if each arm has its column and is always on offer."""
        arms = self.log.on_offer
        return None if arms.offered is None and not arms.by_slot else arms.layout[self.rows]

    def columns(self, pieces: Ints) -> Offers:
        """Like `offers`, with columns for arms: its `by_arm` puts what a policy says of slots into columns."""
        every = Catalogue.of_slots(self.offered.shape[1], ())
        return Offers(np.empty((len(pieces), 0)), every).only(self.offered[pieces])

    def offers(self, pieces: Ints | Bools, raw: bool = False) -> Offers:
        return self.log.offers(self.rows[pieces], raw).only(self.offered[pieces])

    def shown(self, pieces: Ints, raw: bool = False) -> Logged:
        """What a policy learns from. Each row offers the arms that can be judged there, and its own."""
        rows, every = self.rows[pieces], np.arange(len(pieces))
        actions, offered = self.log.on_offer.taken[rows], self.offered[pieces]
        offered[every, actions] = True
        slots = offered.cumsum(axis=1)[every, actions] - 1
        offers = self.log.offers(rows, raw).only(offered)
        return Logged(offers, slots, self.log.rewards[rows], self.propensities[pieces])

    def single(self, wanted: Bools | None = None, oldest_first: bool = False) -> Ints:
        """The wanted pieces, or all, as single decisions. They are shuffled: a file may be sorted by anything."""
        pieces = np.arange(len(self.rows)) if wanted is None else np.flatnonzero(wanted)
        if self.counts is not None:
            pieces = pieces[single_rows(self.counts[pieces], max(SINGLE_ROWS, len(self.log.actions)))]
        if oldest_first:
            return pieces[np.argsort(np.argsort(self.log.order)[self.rows[pieces]], kind="stable")]
        return self.streams("rows").permutation(pieces)


def split_log(log: Log, support: Support, n_folds: int, streams: Streams) -> Split:
    arms = log.on_offer
    # Spreading a rare item's rows evenly would tell each fold's policy which items the other rows hold.
    strata = np.zeros_like(log.actions) if arms.catalogue.items else log.actions
    rows, counts, folds = deal(strata, log.groups, log.counts, n_folds, streams("folds"))
    actions, rewards = log.actions[rows], log.rewards[rows]
    groups = None if log.groups is None else log.groups[rows]
    contexts, dates = log.contexts[rows], log.confounders.dates[rows]
    dated = np.hstack([contexts, dates]) if dates.size else contexts
    if log.propensities is None:
        known, factors = None, [levels[rows] for levels in log.confounders.factors]
        models = Models(dated, actions, len(log.arms), groups, folds, factors, counts)
        logger = _logger(log, rows, models, streams("propensities"))
    else:
        known = log.propensities[rows]
        models = Models(contexts, actions, len(log.arms), groups, folds, (), counts)
        logger = Logger(known, None, follows_rule=False)

    sample = Sample(rewards, groups, counts=counts)
    draws = sample.counts * (log.draws if log.counts is None else log.draws / log.counts)[rows]
    layout = arms.layout[rows]
    available = layout != NO_ARM
    offered = available & ~support.closed_at(contexts, layout) & (not logger.follows_rule)
    if not arms.by_slot:
        assignments = Assignments(
            actions, log.tried, draws, known, None if arms.offered is None else available
        )
        offered = assignments.judged(offered, dated if dates.size else dates, logger.chances)
    offered = left_to_chance(offered, arms.taken[rows], known)
    caveats = [_RULE] if logger.follows_rule else _limits(log, layout, offered, sample)
    return Split(log, rows, counts, folds, sample, logger.propensities, offered, caveats, models, streams)


def _logger(log: Log, rows: Ints, models: Models, rng: np.random.Generator) -> Logger:
    """A classifier of the arms does not know what was on offer, so there it is only a hint."""
    arms = log.on_offer
    blind = Logger(np.empty(0), None, False) if arms.by_slot else models.logger(rng)
    if arms.offered is None and not arms.by_slot:
        return blind
    hints = None if blind.chances is None else np.log(blind.chances + 1e-4)
    features = np.empty((len(log.arms), 0)) if arms.catalogue.features is None else arms.catalogue.features
    choices = ChoiceModel(
        models.x,
        arms.layout[rows],
        arms.taken[rows],
        features,
        not arms.by_slot,
        hints,
        models.weights,
    )
    return choices.estimate(models.folds, rng)


def _limits(log: Log, layout: Ints, offered: Bools, sample: Sample) -> list[str]:
    pieces, columns = np.nonzero((layout != NO_ARM) & ~offered)
    shares = np.bincount(layout[pieces, columns], sample.counts[pieces], len(log.arms)) / sample.rows
    places = np.flatnonzero(log.tried & (shares >= 0.001))
    if closed := [f"{log.arms[arm]!r} in {100 * shares[arm]:.3g}%" for arm in places]:
        return [
            f"In some rows the logger could not have given an arm, so it cannot be judged there: {listing(closed, 4)}. "
            "Trained policies choose among the other arms in those rows."
        ]
    return []
