"""Runs one policy on a log: trains it on some rows and has it choose for others, or replays the log to it.

Rows here are those of the `Split`, in which a weighted row of the log may be several rows, in different folds.
`split.rows` maps them to the log's rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cbandit.agents.agent import Agent, ModelAgent
from cbandit.agents.driver import Driver
from cbandit.agents.training import Trainer, sample_rows
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.cache import Cache
from cbandit.core.offers import Offers, Rounds
from cbandit.core.stopwatch import Stopwatch
from cbandit.experiment.execution.jobs import Entry
from cbandit.logs.estimators import thin
from cbandit.logs.spending import Spending
from cbandit.logs.splitting import Split
from cbandit.models.base import Setup
from cbandit.problems.base import CHUNK

# Permutation importance predicts about this many rows in each fold, shared among the columns.
_SHUFFLED_ROWS = 3000
_FEWEST_SHUFFLED = 50  # rows for each column


class Answer(NamedTuple):
    """What a trained policy chooses for n rows that it does not learn from."""

    probabilities: Floats  # (n, the log's columns for arms), within any budget
    treatments: Ints  # (n,): the best arm other than the baseline
    priorities: Floats  # (n,): that arm's expected gain. NaN with no baseline, or if the policy has no scores
    importances: Floats  # for each source column, the share of choices that change when it is shuffled
    scores: Floats  # the expected rewards, shaped like `probabilities`. Of width 0 unless there is a curve of spending


@dataclass(frozen=True)
class Trials:
    """The tasks that evaluate one policy on one split of a log. Each public method can run in a worker."""

    split: Split
    cache: Cache
    entry: Entry

    def answer(self, stopwatch: Stopwatch, train: Bools, scored: Bools, probe: Bools) -> Answer:
        """Train the policy on the `train` rows, and return its choices for the `scored` and `probe` rows, in order.

        A budget is applied to the scored rows, and separately to the other probe rows.
        """
        split = self.split
        budget = split.log.budget
        agent = self._trained_agent(stopwatch, train)
        rows = np.flatnonzero(scored | probe)
        probabilities, scores = _decide(agent, split.offers(rows, agent.wants_raw), split.columns(rows))
        treatments = np.zeros(len(rows), np.int64)
        priorities = np.full(len(rows), np.nan)
        if budget and not np.isnan(scores).all():
            treatment_scores = np.where(np.isnan(scores), -np.inf, scores)
            # The baseline wins only in rows where no other arm is supported.
            treatment_scores[:, budget.baseline] = np.finfo(np.float64).min
            treatments = treatment_scores.argmax(axis=1)
            priorities = budget.priorities(np.eye(scores.shape[1])[treatments], scores)
        for part in (scored[rows], ~scored[rows]):
            counts = split.sample.counts[rows[part]]
            probabilities[part] = self._within_budget(rows[part], probabilities[part], scores[part], counts)
        kept_scores = scores if self._spending else np.empty((len(rows), 0))
        return Answer(probabilities, treatments, priorities, self._importances(agent, scored), kept_scores)

    @cached_property
    def _spending(self) -> Spending | None:
        return Spending.of(self.split)

    def _within_budget(
        self, rows: Ints, probabilities: Floats, scores: Floats, counts: Floats | None = None
    ) -> Floats:
        """Return the probabilities, with treatment kept only where it gains most if a budget or a cost limit binds."""
        budget = self.split.log.budget
        if budget and budget.share < 1:
            return budget.rationed(probabilities, budget.priorities(probabilities, scores), counts)
        return (
            self._spending.within_limit(rows, probabilities, scores, counts)
            if self._spending
            else probabilities
        )

    def _importances(self, agent: Agent, scored: Bools) -> Floats:
        """Return each source column's permutation importance for the policy's choices.

        That is the mean total variation distance between the arms' probabilities before and after the column is
        shuffled. A user's own class gets zeros, since asking it again could change its state or its random draws.
        """
        split = self.split
        parts = split.log.encoder.parts  # one for each source column
        importances = np.zeros(len(parts))
        if parts and isinstance(agent, ModelAgent) and self.entry.policy.contextual:
            rows = split.decisions(scored)[: max(_SHUFFLED_ROWS // len(parts), _FEWEST_SHUFFLED)]
            offers = split.offers(rows)
            columns = split.columns(rows)
            unshuffled = self._within_budget(rows, *_decide(agent, offers, columns))
            column_of_feature = np.repeat(np.arange(len(parts)), [len(part.features) for part in parts])
            for column in range(len(parts)):
                # The rows are in random order, so rolling a column by one row shuffles it.
                rolled = np.roll(offers.contexts, 1, axis=0)
                contexts = np.where(column_of_feature == column, rolled, offers.contexts)
                shuffled = self._within_budget(
                    rows, *_decide(agent, replace(offers, contexts=contexts), columns)
                )
                importances[column] = np.abs(shuffled - unshuffled).sum(axis=1).mean() / 2
        return importances

    def leaves(self, stopwatch: Stopwatch) -> tuple[list[dict[str, Any]], Ints]:
        """Train a tree policy on every row, as `recommend` does. Returns its leaves as rules, and each row's leaf."""
        split = self.split
        agent = self._trained_agent(stopwatch, None)
        rules = self.entry.policy.rules(agent, split.log.encoder, split.log.arms) or []
        rows = np.arange(len(split.rows))
        if not rules:
            return [], rows
        # A row's scores are those of its leaf.
        scores = _decide(agent, split.offers(rows), split.columns(rows))[1]
        distances = [np.nansum(np.abs(scores - list(rule["rewards"].values())), axis=1) for rule in rules]
        return rules, np.argmin(distances, axis=0)

    def replay(self, stopwatch: Stopwatch) -> Ints:
        """Replay the log to an untrained policy, and return the rows in which it chose the logged action.

        This is the replay method of Li, Chu, Langford and Wang (2011): the policy learns from those rows alone. The
        log is first thinned by rejection sampling, so that every arm is equally likely.
        """
        split = self.split
        log = split.log
        streams = split.streams
        usable = split.decisions(log.tried[log.actions[split.rows]])
        thinned = usable[thin(split.propensities[usable], streams("thinning"))]
        groups = None if log.groups is None else log.groups[split.rows[thinned]]
        order, is_scored, is_revealed = replay_schedule(len(thinned), groups, streams("groups"))
        played = thinned[order]
        chosen = []
        driver = Driver(self._agent(stopwatch, usable, trained=False), self.entry.protocol.feedback(streams))
        for start in range(0, len(played), CHUNK):
            chunk = played[start : start + CHUNK]
            log_rows = split.rows[chunk]
            offers = split.offers(chunk, driver.agent.wants_raw)
            known = is_revealed[start : start + CHUNK, None] & (offers.arms == log.actions[log_rows, None])
            slots = driver.play(Rounds(offers, np.where(known, log.rewards[log_rows, None], np.nan)))[0]
            chosen.append(offers.arms_at(slots))
        matches = np.concatenate(chosen) == log.actions[split.rows[played]]
        return np.compress(is_scored & matches, played)

    def _trained_agent(self, stopwatch: Stopwatch, train: Bools | None) -> Agent:
        """Return an agent that is trained on the `train` rows, or with None on all of them."""
        return self._agent(stopwatch, self.split.decisions(train, self.entry.policy.forgets), trained=True)

    def _agent(self, stopwatch: Stopwatch, rows: Ints, trained: bool) -> Agent:
        """Return an agent, trained on these rows if `trained` is set. The first rows are its sample of contexts."""
        split = self.split
        spec = self.entry.policy
        training = split.training_data(rows, spec.wants_raw(self.cache)) if trained else None
        first = split.offers(rows[: max(sample_rows(spec, len(rows) if trained else 0))])
        features = split.log.encoder.features
        setup = Setup(first.catalogue, first.contexts, features, None, self.cache, split.streams, first)
        return Trainer(setup, stopwatch).agent(self.entry.name, spec, training)


def _decide(agent: Agent, offers: Offers, columns: Offers) -> tuple[Floats, Floats]:
    """Return the agent's probabilities and scores, moved from the offers' slots to the log's columns for arms."""
    return agent.decide(offers).by_arm(columns)


def replay_schedule(n: int, groups: Ints | None, rng: np.random.Generator) -> tuple[Ints, Bools, Bools]:
    """Return the order in which to replay n rows, whether each turn is scored, and whether it reveals its reward.

    With no groups, each row is played once. Otherwise each group, such as a customer, is played twice: first to be
    scored, and then to be learned from. A policy that had seen one of a customer's rewards would otherwise match the
    logged arm in that customer's other rows just when the customer does well, which would bias the estimate.
    """
    if groups is None:
        return np.arange(n), np.ones(n, bool), np.ones(n, bool)
    turns = 2 * rng.permutation(groups.max() + 1)[groups]
    order = np.argsort(np.concatenate([turns, turns + 1]), kind="stable")
    return order % n, order < n, order >= n
