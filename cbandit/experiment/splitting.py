"""One split of a log into folds, with the models that were fitted across them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.offers import Logged, Offers
from cbandit.core.streams import Streams
from cbandit.core.support import Support
from cbandit.offpolicy.estimators import Evaluator
from cbandit.offpolicy.folds import SINGLE_ROWS, deal, single_rows
from cbandit.offpolicy.intervals import Sample
from cbandit.offpolicy.models import Logger, Models
from cbandit.offpolicy.regions import Assignments
from cbandit.problems.log.record import Log
from cbandit.tables.columns import listing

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
    offered: Bools  # (pieces, K): the arms that can be judged, among which trained policies choose
    caveats: list[str]
    models: Models
    streams: Streams

    @cached_property
    def evaluator(self) -> Evaluator:
        """It fits the reward model, which training alone does not need."""
        expected = self.models.expected_rewards(self.sample.rewards, self.streams("reward model"))
        return Evaluator(self.sample, self.log.actions[self.rows], self.propensities, expected, self.offered)

    def offers(self, pieces: Ints | Bools, raw: bool = False) -> Offers:
        return self.log.offers(self.rows[pieces], raw).only(self.offered[pieces])

    def shown(self, pieces: Ints, raw: bool = False) -> Logged:
        """What a policy learns from. Each row offers the arms that can be judged there, and its own."""
        rows, every = self.rows[pieces], np.arange(len(pieces))
        actions, offered = self.log.actions[rows], self.offered[pieces]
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
    rows, counts, folds = deal(log.actions, log.groups, log.counts, n_folds, streams("folds"))
    actions, rewards = log.actions[rows], log.rewards[rows]
    groups = None if log.groups is None else log.groups[rows]
    contexts, dates = log.contexts[rows], log.confounders.dates[rows]
    dated = np.hstack([contexts, dates]) if dates.size else contexts
    if log.propensities is None:
        known, factors = None, [levels[rows] for levels in log.confounders.factors]
        models = Models(dated, actions, len(log.arms), groups, folds, factors, counts)
        logger = models.logger(streams("propensities"))
    else:
        known = log.propensities[rows]
        models = Models(contexts, actions, len(log.arms), groups, folds, (), counts)
        logger = Logger(known, None, follows_rule=False)

    sample = Sample(rewards, groups, counts=counts)
    draws = sample.counts * (log.draws if log.counts is None else log.draws / log.counts)[rows]
    assignments = Assignments(actions, log.tried, draws, known)
    offered = assignments.judged(~support.closed(contexts), dated if dates.size else dates, logger.chances)
    if logger.follows_rule:
        offered = np.eye(len(log.arms), dtype=bool)[actions]
    caveats = [_RULE] if logger.follows_rule else _limits(log, offered, sample)
    return Split(log, rows, counts, folds, sample, logger.propensities, offered, caveats, models, streams)


def _limits(log: Log, offered: Bools, sample: Sample) -> list[str]:
    shares = {
        arm: sample.average(np.where(offered[:, place], 0.0, 1.0))
        for place, arm in enumerate(log.arms)
        if log.tried[place]
    }
    if closed := [f"{arm!r} in {100 * share:.3g}%" for arm, share in shares.items() if share >= 0.001]:
        return [
            f"In some rows the logger could not have given an arm, so it cannot be judged there: {listing(closed, 4)}. "
            "Trained policies choose among the other arms in those rows."
        ]
    return []
