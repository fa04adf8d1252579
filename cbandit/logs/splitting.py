"""Splits a log into folds, cross-fits its propensity and reward models, and finds each row's supported arms."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.features import Layout, OneHot
from cbandit.core.offers import NO_ARM, Catalogue, Logged, Offers
from cbandit.core.streams import Streams
from cbandit.core.wording import listing
from cbandit.learn.nuisance.choices import ChoiceModel
from cbandit.learn.nuisance.folds import MOST_EXPANDED_ROWS, cross_fit, expand_counts, split_into_folds
from cbandit.learn.nuisance.levels import others_in_group
from cbandit.learn.nuisance.models import LoggingPolicy, NuisanceModels
from cbandit.logs.estimators import Evaluator
from cbandit.logs.intervals import Sample
from cbandit.logs.reading.association import dependence
from cbandit.logs.reading.log import Log
from cbandit.logs.regions import Assignments, restrict_to_random_rows
from cbandit.logs.support import Support
from cbandit.models.uplift.items import expected_rewards, learn_item_uplift
from cbandit.models.uplift.rows import ItemRows

_GROUP_EFFECT_Z = 3.0
"""The z-score from which each group is given a level of its own, where its rows get their arms independently."""
_RULE_CAVEAT = (
    "The actions seem to follow a fixed rule: the more rows a model sees, the more surely it predicts them. Such a "
    "log cannot show what another action would have earned. If chance did play a part, give --propensity."
)


@dataclass(frozen=True)
class Split:
    """One split of a log into folds, with its propensities and supported arms.

    The arrays have an entry for each *split row*. Usually that is a row of the log. A weighted row, which stands for
    many decisions, may be divided into several split rows, each in one fold.
    """

    log: Log
    rows: Ints  # the row of the log that each split row comes from
    counts: Ints | None  # how many decisions each split row stands for. None if all stand for one
    folds: Ints
    sample: Sample
    propensities: Floats  # as stated, or else estimated
    # The supported arms, among which trained policies choose. The columns are those of `Arms.layout`.
    supported: Bools
    caveats: list[str]
    models: NuisanceModels
    streams: Streams

    def __getstate__(self) -> dict[str, object]:
        """Leave out the models, which hold two more copies of the contexts. Workers only train and query policies."""
        return {name: value for name, value in vars(self).items() if name != "models"}

    @cached_property
    def evaluator(self) -> Evaluator:
        """The evaluator of this split. It is lazy because it fits the reward model, which training does not need."""
        arms = self.log.on_offer
        taken = arms.taken[self.rows]
        rng = self.streams("reward model")
        has_features = arms.catalogue.feature_names and not self.models.factors and self.counts is None
        if arms.by_slot or has_features:
            expected = cross_fit(
                self.folds, self.supported.shape[1], partial(self._predict_item_rewards, rng)
            )
        elif (
            costs := self.log.costs.charged_by_row(self.rows)
        ) is not None:  # they are known, so not modelled
            paid = costs[np.arange(len(taken)), taken]
            expected = self.models.expected_rewards(self.sample.rewards + paid, rng) - costs
        else:
            expected = self.models.expected_rewards(self.sample.rewards, rng)
        sample = self.sample
        residuals = sample.rewards - expected[np.arange(len(taken)), taken]
        if sample.groups is not None and self.log.arms_within_groups != "together":
            is_paired = self.log.arms_within_groups == "evenly"
            if is_paired or dependence(sample.groups, residuals, sample.counts) > _GROUP_EFFECT_Z:
                effects = others_in_group(residuals, sample.groups, sample.counts, shrink=not is_paired)
                residuals = residuals - effects
                # In a paired design the other rows' arms depend on this row's, so their rewards would bias its
                # prediction. There the group's own level cancels from a difference anyway.
                if not is_paired:
                    expected = expected + effects[:, None]
        return Evaluator(sample.with_residuals(residuals), taken, self.propensities, expected, self.supported)

    def since(self, time: float) -> Split:
        """Return the rows from this time on, with the same folds, propensities and supported arms."""
        assert self.log.times
        kept = np.flatnonzero(self.log.times.values[self.rows] >= time)
        return replace(
            self,
            rows=self.rows[kept],
            counts=None if self.counts is None else self.counts[kept],
            folds=np.unique(self.folds[kept], return_inverse=True)[1],
            sample=self.sample.subset(kept),
            propensities=self.propensities[kept],
            supported=self.supported[kept],
            models=self.models.subset(kept),
        )

    def _predict_item_rewards(self, rng: np.random.Generator, train: Bools, test: Bools) -> Floats:
        """Predict the rewards of the `test` rows with a model that items share, since each item has few rows."""
        no_flags = np.empty(0, np.int64)
        rewards = self.sample.rewards
        fit = learn_item_uplift(
            ItemRows.of(self.training_data(self.decisions(train)), no_flags),
            rng,
            thorough=False,
            layout=self.log.encoder.layout,
            item_layout=Layout.of(self.log.on_offer.catalogue.feature_names),
        )
        expected = expected_rewards(fit, self.log.offers(self.rows[test]), no_flags)
        return np.clip(expected, rewards.min(), rewards.max())

    @cached_property
    def layout(self) -> Ints | None:
        """`Arms.layout` for the split rows, or None if column k is arm k and every arm is always on offer."""
        arms = self.log.on_offer
        return None if arms.offered is None and not arms.by_slot else arms.layout[self.rows]

    def columns(self, split_rows: Ints) -> Offers:
        """Return offers like those of `offers`, but with no contexts and with the columns of the layout as arms.

        Their `by_arm` moves a policy's output from its slots into those columns.
        """
        all_columns = Catalogue.of_slots(self.supported.shape[1], ())
        return Offers(np.empty((len(split_rows), 0)), all_columns).only(self.supported[split_rows])

    def offers(self, split_rows: Ints | Bools, raw: bool = False) -> Offers:
        """Return what a policy sees in these split rows: the contexts, with only the supported arms on offer."""
        return self.log.offers(self.rows[split_rows], raw).only(self.supported[split_rows])

    def training_data(self, split_rows: Ints, raw: bool = False) -> Logged:
        """Return these split rows as training data. Each offers its supported arms and its logged action."""
        rows = self.rows[split_rows]
        positions = np.arange(len(split_rows))
        actions = self.log.on_offer.taken[rows]
        offered = self.supported[split_rows]
        offered[positions, actions] = True
        slots = offered.cumsum(axis=1)[positions, actions] - 1
        offers = self.log.offers(rows, raw).only(offered)
        return Logged(offers, slots, self.log.rewards[rows], self.propensities[split_rows])

    def decisions(self, wanted: Bools | None = None, oldest_first: bool = False) -> Ints:
        """Return the `wanted` split rows, or all, as one index for each decision.

        A weighted row is repeated in proportion to its weight, up to a limit on the total. Unless `oldest_first`, the
        result is shuffled, since a file may be sorted by anything.
        """
        split_rows = np.arange(len(self.rows)) if wanted is None else np.flatnonzero(wanted)
        if self.counts is not None:
            split_rows = split_rows[
                expand_counts(self.counts[split_rows], max(MOST_EXPANDED_ROWS, len(self.log.actions)))
            ]
        if oldest_first:
            return split_rows[np.argsort(np.argsort(self.log.order)[self.rows[split_rows]], kind="stable")]
        return self.streams("rows").permutation(split_rows)


def split_log(log: Log, support: Support, n_folds: int, streams: Streams) -> Split:
    """Split a log into folds, estimate its propensities if it has none, and find each row's supported arms.

    `support` is what the features alone show. Dates and the model of the logging policy may narrow it.
    """
    arms = log.on_offer
    # Items are not stratified. Spreading a rare item's rows evenly would tell each fold's policy which items the
    # held-out rows have.
    strata = np.zeros_like(log.actions) if arms.catalogue.items else log.actions
    rows, counts, folds = split_into_folds(strata, log.groups, log.counts, n_folds, streams("folds"))
    actions = log.actions[rows]
    rewards = log.rewards[rows]
    groups = None if log.groups is None else log.groups[rows]
    contexts = log.contexts[rows]
    dates = log.confounders.dates[rows]
    with_dates = np.hstack([contexts, dates]) if dates.size else contexts
    coded = log.encoder.layout.coded
    originals = {feature: values[rows] for feature, values in log.unwinsorised().items()}
    if log.propensities is None:
        stated = None
        factors = [levels[rows] for levels in log.confounders.factors]
        models = NuisanceModels(
            with_dates, actions, len(log.arms), groups, folds, factors, counts, coded, originals
        )
        logging_policy = _estimate_logging_policy(log, rows, models, streams("propensities"))
    else:
        stated = log.propensities[rows]
        models = NuisanceModels(contexts, actions, len(log.arms), groups, folds, (), counts, coded, originals)
        logging_policy = LoggingPolicy(stated, None, follows_rule=False)

    sample = Sample(rewards, groups, counts=counts, sequential=log.sequential)
    draws = sample.counts * (log.draws if log.counts is None else log.draws / log.counts)[rows]
    layout = arms.layout[rows]
    available = layout != NO_ARM
    supported = available & ~support.unsupported_at(contexts, layout) & (not logging_policy.follows_rule)
    if not arms.by_slot:
        assignments = Assignments(
            actions, log.tried, draws, stated, None if arms.offered is None else available
        )
        supported = assignments.supported_in_log(
            supported, with_dates if dates.size else dates, logging_policy.probabilities
        )
    supported = restrict_to_random_rows(supported, arms.taken[rows], stated)
    caveats = (
        [_RULE_CAVEAT] if logging_policy.follows_rule else _support_caveats(log, layout, supported, sample)
    )
    return Split(
        log, rows, counts, folds, sample, logging_policy.propensities, supported, caveats, models, streams
    )


def _estimate_logging_policy(
    log: Log, rows: Ints, models: NuisanceModels, rng: np.random.Generator
) -> LoggingPolicy:
    """Estimate the logging policy.

    A classifier of the arms does not know what was on offer. So where the offers vary, its log-probabilities are only
    an input to a choice model. With too many items for a column each, the choice model is used alone.
    """
    arms = log.on_offer
    classifier = LoggingPolicy(np.empty(0), None, False) if arms.by_slot else models.logging_policy(rng)
    if arms.offered is None and not arms.by_slot:
        return classifier
    hints = None if classifier.probabilities is None else np.log(classifier.probabilities + 1e-4)
    features = np.empty((len(log.arms), 0)) if arms.catalogue.features is None else arms.catalogue.features
    x = models.x
    layout = log.encoder.layout
    if arms.by_slot and layout.coded:  # no classifier has read the codes, so their commonest levels get flags
        coded = Layout(tuple(layout.features[feature] for feature in layout.coded))
        x = np.hstack([x, OneHot.of(coded)(log.contexts[rows][:, layout.coded])])
    choices = ChoiceModel(
        x,
        arms.layout[rows],
        arms.taken[rows],
        features,
        not arms.by_slot,
        hints,
        models.weights,
    )
    return choices.estimate(models.folds, rng)


def _support_caveats(log: Log, layout: Ints, supported: Bools, sample: Sample) -> list[str]:
    """Return a caveat that names each arm that is on offer but unsupported in at least 0.1% of the rows, if any is."""
    split_rows, columns = np.nonzero((layout != NO_ARM) & ~supported)
    shares = np.bincount(layout[split_rows, columns], sample.counts[split_rows], len(log.arms)) / sample.rows
    affected = np.flatnonzero(log.tried & (shares >= 0.001))
    if descriptions := [f"{log.arms[arm]!r} in {100 * shares[arm]:.3g}%" for arm in affected]:
        return [
            "In some rows the logger could not have given an arm, so it cannot be judged there: "
            f"{listing(descriptions, 4)}. Trained policies choose among the other arms in those rows."
        ]
    return []
