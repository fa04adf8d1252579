"""Runs a job whose environment hands out rounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from cbandit.config.shelf import Shelf
from cbandit.environments.base import Rounds
from cbandit.experiment.jobs import Entry, Job, Outcome
from cbandit.experiment.training import Bench, Player, Training, sample_rows
from cbandit.play import Scorecard
from cbandit.results.records import JobRecord, PolicyRecord
from cbandit.results.trace import Trace


@dataclass(frozen=True)
class _Contestant:
    entry: Entry
    n_training: int
    player: Player
    scorecard: Scorecard
    trace: Trace | None


def _take(chunks: Iterator[Rounds], n_rounds: int) -> list[Rounds]:
    taken: list[Rounds] = []
    while sum(map(len, taken)) < n_rounds and (chunk := next(chunks, None)):
        taken.append(chunk)
    return taken


def simulate_job(job: Job, shelf: Shelf) -> Outcome:
    """Every policy meets each chunk in turn, so the rounds are drawn once and never all held."""
    outline, streams = job.environment.outline(shelf), job.streams
    environment = job.environment.open(shelf, streams)
    outcome = Outcome(JobRecord(replication=job.replication, fitted=environment.fitted, policies={}))
    trained = [entry.protocol.training_rounds(outline.rounds) for entry in job.entries]
    head = _take(
        environment.chunks, max(max(n, *sample_rows(e, n)) for e, n in zip(job.entries, trained, strict=True))
    )
    contexts, rewards = np.concatenate([c.contexts for c in head]), np.concatenate([c.rewards for c in head])
    bench = Bench(contexts, outline.arms, shelf, streams, environment.arm_features)

    contestants = []
    for entry, n in zip(job.entries, trained, strict=True):
        with outcome.isolating(entry), bench.stopwatch.charging(entry.key):
            training = Training(rewards[:n]) if n else None
            player = bench.player(entry, training, entry.protocol.feedback(streams), job.trace)
            trace = Trace(outline.features, outline.arms) if job.trace else None
            contestants.append(
                _Contestant(entry, n, player, Scorecard(outline.rounds - n, len(outline.arms)), trace)
            )

    drawn = 0
    for chunk in chain(head, environment.chunks):
        scored = {n: chunk[max(n - drawn, 0) :] for n in set(trained)}
        drawn += len(chunk)
        for one in contestants:
            if rounds := scored[one.n_training]:
                with outcome.isolating(one.entry):
                    with bench.stopwatch.charging(one.entry.key):
                        arms, probabilities = one.player.play(rounds.contexts, rounds.rewards)
                    one.scorecard.add(rounds, arms)
                    if one.trace:
                        one.trace.add(rounds.contexts, rounds.rewards, arms, probabilities)
        if not (contestants := [one for one in contestants if one.entry.key not in outcome.failures]):
            break

    for one in contestants:
        card, key = one.scorecard, one.entry.key
        totals = {name: curve[-1] for name, curve in card.curves.items()}
        results = {"totals": totals, "pulls": card.pulls.tolist(), "rounds": card.rounds.tolist()}
        outcome.record.policies[key] = PolicyRecord(
            name=one.entry.name,
            seconds=bench.stopwatch.seconds(key),
            results=results | {"curves": card.curves, "fitted": one.player.fitted},
        )
        if one.trace:
            outcome.traces[key] = one.trace.content()
    return outcome
