"""Runs a job on a simulator, a twin or a table: every policy plays the same rounds, and its regret is recorded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.driver import Driver
from cbandit.agents.tasks import TaskAgent
from cbandit.agents.training import Trainer, sample_rows
from cbandit.core.arrays import Ints
from cbandit.core.cache import Cache
from cbandit.core.offers import Rounds
from cbandit.core.stopwatch import Stopwatch
from cbandit.experiment.execution.jobs import Entry, Job, Outcome
from cbandit.models.base import Setup
from cbandit.problems.base import PlayedSpec
from cbandit.regret.scorecard import Scorecard, uniform_regret
from cbandit.runs.records import JobRecord, PolicyRecord
from cbandit.runs.trace import Trace


@dataclass(frozen=True)
class _Player:
    """One policy's state during a job."""

    entry: Entry
    n_training: int  # the first rounds, which it trains on and is not scored on
    driver: Driver
    scorecard: Scorecard
    trace: Trace | None


def _take_chunks(chunks: Iterator[Rounds], n_rounds: int) -> list[Rounds]:
    """Take whole chunks until they hold at least `n_rounds` rounds, or none is left."""
    taken: list[Rounds] = []
    while sum(map(len, taken)) < n_rounds and (chunk := next(chunks, None)):
        taken.append(chunk)
    return taken


def _task_agent(trainer: Trainer, entry: Entry, starts: Ints, n_rounds: int) -> Agent:
    """Return an agent that starts anew, or from a learned prior, at each of the tasks' `starts`."""
    lengths = np.diff(starts, prepend=0, append=n_rounds).tolist()

    def new_agent(task: int) -> Agent:
        stream = f"{entry.name}, task {task + 1}" if task else entry.name
        horizon = lengths[task] if entry.policy.carry == "none" else n_rounds
        return trainer.agent(stream, entry.policy, payer=entry.key, horizon=horizon)

    return TaskAgent(new_agent(0), starts, new_agent)


def simulate_job(job: Job, cache: Cache) -> Outcome:
    """Play one replication for all the job's policies.

    Every policy plays a chunk of rounds before the next is drawn, so the rounds are drawn once and are never all in
    memory.
    """
    outline = job.environment.outline(cache)
    streams = job.streams
    stopwatch = Stopwatch()
    assert isinstance(job.environment, PlayedSpec)
    wants_raw = any(entry.policy.wants_raw(cache) for entry in job.entries)
    environment = job.environment.open(cache, streams, wants_raw)
    outcome = Outcome(JobRecord(replication=job.replication, fitted=environment.fitted, policies={}))

    # The first rounds serve for training, and as a sample of contexts for transforms and models.
    n_training = [entry.protocol.training_rounds(outline.rounds) for entry in job.entries]
    n_first = max(
        max(n, *sample_rows(entry.policy, n)) for entry, n in zip(job.entries, n_training, strict=True)
    )
    first_chunks = _take_chunks(environment.chunks, n_first)
    first = Rounds.joined(first_chunks)
    setup = Setup(
        first.offers.catalogue, first.offers.contexts, outline.features, None, cache, streams, first.offers
    )
    trainers = {n: Trainer(replace(setup, horizon=outline.rounds - n), stopwatch) for n in n_training}

    players = []
    by_rank = bool(outline.items and outline.items.by_rank)
    for entry, n in zip(job.entries, n_training, strict=True):
        with outcome.isolating(entry), stopwatch.charging(entry.key):
            if len(environment.task_starts) and entry.policy.learns and entry.policy.carry != "all":
                agent = _task_agent(trainers[n], entry, environment.task_starts, outline.rounds)
            else:
                agent = trainers[n].agent(
                    entry.name, entry.policy, first[:n], not entry.protocol.learn, entry.key
                )
            driver = Driver(agent, entry.protocol.feedback(streams), job.trace)
            trace = Trace(outline.features, first.offers.catalogue) if job.trace else None
            scorecard = Scorecard(outline.rounds - n, len(outline.arms), by_rank)
            players.append(_Player(entry, n, driver, scorecard, trace))

    n_drawn = 0
    # The mean and the variance of the regret of uniformly random play, for each number of training rounds.
    uniform = {n: np.zeros(2) for n in n_training}
    for chunk in chain(first_chunks, environment.chunks):
        scored = {n: chunk[max(n - n_drawn, 0) :] for n in set(n_training)}
        n_drawn += len(chunk)
        for n, rounds in scored.items():
            if rounds:
                uniform[n] += uniform_regret(rounds)
        for player in players:
            if rounds := scored[player.n_training]:
                with outcome.isolating(player.entry):
                    with stopwatch.charging(player.entry.key):
                        slots, probabilities = player.driver.play(player.entry.policy.to_play(rounds))
                    player.scorecard.add(rounds, slots)
                    if player.trace:
                        player.trace.add(rounds, slots, probabilities)
        players = [player for player in players if player.entry.key not in outcome.failures]
        if not players:
            break

    for player in players:
        scorecard = player.scorecard
        key = player.entry.key
        totals = {name: curve[-1] for name, curve in scorecard.curves.items()}
        totals["uniform_regret"], totals["uniform_variance"] = uniform[player.n_training].tolist()
        results = {"totals": totals, "pulls": scorecard.pulls.tolist(), "rounds": scorecard.rounds.tolist()}
        outcome.record.policies[key] = PolicyRecord(
            name=player.entry.name,
            seconds=stopwatch.seconds(key),
            results=results | {"curves": scorecard.curves, "fitted": player.driver.agent.transform.fitted},
        )
        if player.trace:
            outcome.traces[key] = player.trace.content()
    return outcome
