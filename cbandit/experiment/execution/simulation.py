"""Runs a job whose environment hands out rounds."""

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
class _Contestant:
    entry: Entry
    n_training: int
    driver: Driver
    scorecard: Scorecard
    trace: Trace | None


def _take(chunks: Iterator[Rounds], n_rounds: int) -> list[Rounds]:
    taken: list[Rounds] = []
    while sum(map(len, taken)) < n_rounds and (chunk := next(chunks, None)):
        taken.append(chunk)
    return taken


def _task_agent(trainer: Trainer, entry: Entry, starts: Ints, n_rounds: int) -> Agent:
    lengths = np.diff(starts, prepend=0, append=n_rounds).tolist()

    def cold(task: int) -> Agent:
        stream = f"{entry.name}, task {task + 1}" if task else entry.name
        horizon = lengths[task] if entry.policy.carry == "none" else n_rounds
        return trainer.agent(stream, entry.policy, payer=entry.key, horizon=horizon)

    return TaskAgent(cold(0), starts, cold)


def simulate_job(job: Job, cache: Cache) -> Outcome:
    """Every policy meets each chunk in turn, so the rounds are drawn once and never all held."""
    outline, streams, stopwatch = job.environment.outline(cache), job.streams, Stopwatch()
    assert isinstance(job.environment, PlayedSpec)
    environment = job.environment.open(cache, streams, any(e.policy.wants_raw(cache) for e in job.entries))
    outcome = Outcome(JobRecord(replication=job.replication, fitted=environment.fitted, policies={}))
    trained = [entry.protocol.training_rounds(outline.rounds) for entry in job.entries]
    wanted = max(max(n, *sample_rows(entry.policy, n)) for entry, n in zip(job.entries, trained, strict=True))
    first = Rounds.joined(head := _take(environment.chunks, wanted))
    setup = Setup(
        first.offers.catalogue, first.offers.contexts, outline.features, None, cache, streams, first.offers
    )
    trainers = {n: Trainer(replace(setup, horizon=outline.rounds - n), stopwatch) for n in trained}

    contestants, by_rank = [], bool(outline.items and outline.items.by_rank)
    for entry, n in zip(job.entries, trained, strict=True):
        with outcome.isolating(entry), stopwatch.charging(entry.key):
            if len(environment.task_starts) and entry.policy.learns and entry.policy.carry != "all":
                agent = _task_agent(trainers[n], entry, environment.task_starts, outline.rounds)
            else:
                agent = trainers[n].agent(
                    entry.name, entry.policy, first[:n], not entry.protocol.learn, entry.key
                )
            driver = Driver(agent, entry.protocol.feedback(streams), job.trace)
            trace = Trace(outline.features, first.offers.catalogue) if job.trace else None
            contestants.append(
                _Contestant(
                    entry, n, driver, Scorecard(outline.rounds - n, len(outline.arms), by_rank), trace
                )
            )

    drawn, uniform = 0, {n: np.zeros(2) for n in trained}
    for chunk in chain(head, environment.chunks):
        scored = {n: chunk[max(n - drawn, 0) :] for n in set(trained)}
        drawn += len(chunk)
        for n, rounds in scored.items():
            uniform[n] += uniform_regret(rounds) if rounds else 0
        for one in contestants:
            if rounds := scored[one.n_training]:
                with outcome.isolating(one.entry):
                    with stopwatch.charging(one.entry.key):
                        slots, probabilities = one.driver.play(one.entry.policy.to_play(rounds))
                    one.scorecard.add(rounds, slots)
                    if one.trace:
                        one.trace.add(rounds, slots, probabilities)
        if not (contestants := [one for one in contestants if one.entry.key not in outcome.failures]):
            break

    for one in contestants:
        card, key = one.scorecard, one.entry.key
        totals = {name: curve[-1] for name, curve in card.curves.items()}
        totals["uniform_regret"], totals["uniform_variance"] = uniform[one.n_training].tolist()
        results = {"totals": totals, "pulls": card.pulls.tolist(), "rounds": card.rounds.tolist()}
        outcome.record.policies[key] = PolicyRecord(
            name=one.entry.name,
            seconds=stopwatch.seconds(key),
            results=results | {"curves": card.curves, "fitted": one.driver.agent.transform.fitted},
        )
        if one.trace:
            outcome.traces[key] = one.trace.content()
    return outcome
