"""Puts a policy to the pieces of a log: trained on some and asked about others, or replayed from cold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cbandit.agents.agent import Agent, ModelAgent
from cbandit.agents.driver import Driver
from cbandit.agents.training import Trainer, sample_rows
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.cache import Cache
from cbandit.core.offers import Offers, Rounds
from cbandit.core.stopwatch import Stopwatch
from cbandit.experiment.execution.jobs import Entry
from cbandit.logs.estimators import thin
from cbandit.logs.splitting import Split
from cbandit.models.base import Setup
from cbandit.problems.base import CHUNK

_SHUFFLED_ROWS = 3000  # in each fold, over all the columns
_FEWEST_SHUFFLED = 50


class Answer(NamedTuple):
    """A frozen policy on some pieces."""

    probabilities: Floats  # in the log's columns, within any budget
    treatments: Ints  # (n,): the best arm other than the baseline
    priorities: Floats  # (n,): its expected gain. NaN without a baseline, or from a policy with no scores
    drivers: Floats  # for each column, the share of choices that change if it is shuffled


@dataclass(frozen=True)
class Trials:
    split: Split
    cache: Cache
    entry: Entry

    def answer(self, stopwatch: Stopwatch, train: Bools, scored: Bools, probe: Bools) -> Answer:
        """For the pieces that are scored or probed. Each of the two sets has a budget of its own."""
        split, budget = self.split, self.split.log.budget
        agent, asked = self._trained(stopwatch, train), np.flatnonzero(scored | probe)
        probabilities, scores = _ask(agent, split.offers(asked, agent.wants_raw), split.columns(asked))
        treatments, priorities = np.zeros(len(asked), np.int64), np.full(len(asked), np.nan)
        if budget and not np.isnan(scores).all():
            others = np.where(np.isnan(scores), -np.inf, scores)
            others[:, budget.baseline] = np.finfo(np.float64).min  # it stays only where no other arm is open
            treatments = others.argmax(axis=1)
            priorities = budget.priorities(np.eye(scores.shape[1])[treatments], scores)
        for part in (scored[asked], ~scored[asked]):
            counts = split.sample.counts[asked[part]]
            probabilities[part] = _within(budget, probabilities[part], scores[part], counts)
        return Answer(probabilities, treatments, priorities, self._drivers(agent, scored))

    def _drivers(self, agent: Agent, scored: Bools) -> Floats:
        """Permutation importance, for the choice. A user's class is not asked, as it may keep count or draw."""
        split, parts = self.split, self.split.log.encoder.parts
        changes = np.zeros(len(parts))
        if parts and isinstance(agent, ModelAgent) and self.entry.policy.contextual:
            pieces = split.single(scored)[: max(_SHUFFLED_ROWS // len(parts), _FEWEST_SHUFFLED)]
            offers, columns = split.offers(pieces), split.columns(pieces)
            usual = _within(split.log.budget, *_ask(agent, offers, columns))
            owners = np.repeat(np.arange(len(parts)), [len(part.features) for part in parts])
            for column in range(len(parts)):
                contexts = np.where(owners == column, np.roll(offers.contexts, 1, axis=0), offers.contexts)
                shuffled = _within(
                    split.log.budget, *_ask(agent, replace(offers, contexts=contexts), columns)
                )
                changes[column] = np.abs(shuffled - usual).sum(axis=1).mean() / 2
        return changes

    def rules(self, stopwatch: Stopwatch) -> list[dict[str, Any]] | None:
        """Those of the policy as `recommend` trains it, on every row."""
        log = self.split.log
        return self.entry.policy.rules(self._trained(stopwatch, None), log.encoder, log.arms)

    def replay(self, stopwatch: Stopwatch) -> Ints:
        """The pieces in which a policy that starts cold chose the logged action. It learns from those alone."""
        split, log, streams = self.split, self.split.log, self.split.streams
        every = split.single(log.tried[log.actions[split.rows]])
        pieces = every[thin(split.propensities[every], streams("thinning"))]
        groups = None if log.groups is None else log.groups[split.rows[pieces]]
        places, scored, shown = replay_schedule(len(pieces), groups, streams("groups"))
        played, chosen = pieces[places], []
        driver = Driver(self._agent(stopwatch, every, trained=False), self.entry.protocol.feedback(streams))
        for start in range(0, len(played), CHUNK):
            part, visible = played[start : start + CHUNK], shown[start : start + CHUNK]
            rows, offers = split.rows[part], split.offers(part, driver.agent.wants_raw)
            known = visible[:, None] & (offers.arms == log.actions[rows, None])
            slots = driver.play(Rounds(offers, np.where(known, log.rewards[rows, None], np.nan)))[0]
            chosen.append(offers.arms_at(slots))
        return np.compress(scored & (np.concatenate(chosen) == log.actions[split.rows[played]]), played)

    def _trained(self, stopwatch: Stopwatch, train: Bools | None) -> Agent:
        return self._agent(stopwatch, self.split.single(train, self.entry.policy.forgets), trained=True)

    def _agent(self, stopwatch: Stopwatch, pieces: Ints, trained: bool) -> Agent:
        """Trained on these pieces, or else cold, with the first of them as its sample."""
        split, log, spec = self.split, self.split.log, self.entry.policy
        training = split.shown(pieces, spec.wants_raw(self.cache)) if trained else None
        first = split.offers(pieces[: max(sample_rows(spec, len(pieces) * trained))])
        setup = Setup(
            first.catalogue, first.contexts, log.encoder.features, None, self.cache, split.streams, first
        )
        return Trainer(setup, stopwatch).agent(self.entry.name, spec, training)


def _ask(agent: Agent, offers: Offers, columns: Offers) -> tuple[Floats, Floats]:
    return agent.decide(offers).by_arm(columns)


def _within(budget: Budget | None, chances: Floats, scores: Floats, counts: Floats | None = None) -> Floats:
    if budget and budget.binds:
        return budget.rationed(chances, budget.priorities(chances, scores), counts)
    return chances


def replay_schedule(n: int, groups: Ints | None, rng: np.random.Generator) -> tuple[Ints, Bools, Bools]:
    """The rows to play in turn, whether each is scored, and whether its reward may be shown.

    A group is played twice: first to be scored, and then to be learned from. A policy that had seen one of a
    customer's rewards would otherwise pick the logged arm in the rest just when that customer does well.
    """
    if groups is None:
        return np.arange(n), np.ones(n, bool), np.ones(n, bool)
    turns = 2 * rng.permutation(groups.max() + 1)[groups]
    order = np.argsort(np.concatenate([turns, turns + 1]), kind="stable")
    return order % n, order < n, order >= n
