"""Runs a job on a simulator, a twin or a table: every policy plays the same rounds, and its regret is recorded."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, product

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.driver import Driver
from cbandit.agents.tasks import TaskAgent
from cbandit.agents.training import Trainer, sample_rows
from cbandit.core.arrays import Ints
from cbandit.core.cache import Cache
from cbandit.core.offers import Rounds
from cbandit.core.stopwatch import Stopwatch, timed
from cbandit.experiment.execution.finished import (
    PolicyView,
    ProblemView,
    greedy_regret,
    joined_with_means,
    measure,
)
from cbandit.experiment.execution.jobs import Entry, Job, Outcome
from cbandit.models.base import Setup
from cbandit.problems.base import Environment, PlayedSpec
from cbandit.regret.scorecard import SIMPLE_REGRET, Scorecard, uniform_regret
from cbandit.runs.records import JobRecord, PolicyRecord
from cbandit.runs.trace import Trace

_LAST_ROUNDS = 1000  # the played rounds that metrics are given, if there are no test rounds
_MOST_TEST_NUMBERS = 1 << 24  # metrics are given the first test rounds, until these hold this many numbers


@dataclass(frozen=True)
class _Player:
    """One policy's state during a job."""

    entry: Entry
    n_training: int  # the first rounds, which it trains on and is not scored on
    driver: Driver
    scorecard: Scorecard
    trace: Trace | None
    measures: dict[str, float] = field(default_factory=dict)  # simple regret and the user's metrics


def _take_chunks(chunks: Iterator[Rounds], n_rounds: int) -> list[Rounds]:
    """Take whole chunks until they hold at least `n_rounds` rounds, or none is left."""
    taken: list[Rounds] = []
    while sum(map(len, taken)) < n_rounds and (chunk := next(chunks, None)):
        taken.append(chunk)
    return taken


def _first_rounds(chunks: Iterator[Rounds], n_rounds: int) -> Iterator[Rounds]:
    """Yield the chunks that hold the first `n_rounds` rounds, and leave any others undrawn."""
    while n_rounds > 0 and (chunk := next(chunks, None)):
        n_rounds -= len(chunk)
        yield chunk


def _score_test_rounds(players: list[_Player], environment: Environment, outcome: Outcome) -> list[Rounds]:
    """Give each player its simple regret on the environment's remaining rounds. Returns the first of those."""
    n_test = players[0].entry.protocol.test
    kept = []
    n_numbers = 0
    for chunk in environment.chunks if n_test else ():
        if n_numbers < _MOST_TEST_NUMBERS:
            kept.append(chunk)
            n_numbers += chunk.offers.contexts.size + chunk.rewards.size * (
                chunk.offers.catalogue.n_features + 2
            )
        for player in players:
            with outcome.isolating(player.entry):
                share = greedy_regret(player.driver.agent, chunk) / n_test
                player.measures[SIMPLE_REGRET] = player.measures.get(SIMPLE_REGRET, 0.0) + share
    return kept


def _apply_metrics(
    players: list[_Player], rounds: Rounds, job: Job, environment: Environment, cache: Cache, outcome: Outcome
) -> None:
    """Give each player its value of each of the user's metrics. An error in one is that policy's failure."""
    features = tuple(map(str, job.environment.outline(cache).features))
    for player, (name, metric) in product(players, job.metrics.items()):
        if player.entry.key not in outcome.failures:
            policy = PolicyView(
                player.entry.name, player.driver.agent, player.scorecard.pulls, rounds, features
            )
            problem = ProblemView.of(
                rounds,
                features=features,
                settings=job.environment.plain(),
                world=environment.world,
                replication=job.replication,
            )
            with outcome.isolating(player.entry):
                player.measures[name] = measure(name, metric, cache, policy, problem)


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
    environment = job.environment.open(cache, streams, wants_raw, job.entries[0].protocol.test)
    played_chunks = _first_rounds(environment.chunks, outline.rounds)
    outcome = Outcome(JobRecord(replication=job.replication, fitted=environment.fitted, policies={}))

    # The first rounds serve for training, and as a sample of contexts for transforms and models.
    n_training = [entry.protocol.training_rounds(outline.rounds) for entry in job.entries]
    n_first = max(
        max(n, *sample_rows(entry.policy, n)) for entry, n in zip(job.entries, n_training, strict=True)
    )
    first_chunks = _take_chunks(played_chunks, n_first)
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
            driver = Driver(agent, entry.protocol.feedback(streams), job.trace, job.times_apart)
            trace = Trace(outline.features, first.offers.catalogue) if job.trace else None
            scorecard = Scorecard(outline.rounds - n, len(outline.arms), by_rank)
            players.append(_Player(entry, n, driver, scorecard, trace))

    n_drawn = 0
    # The mean and the variance of the regret of uniformly random play, for each number of training rounds.
    uniform = {n: np.zeros(2) for n in n_training}
    last_chunks: list[Rounds] = []
    for chunk in chain(first_chunks, played_chunks):
        if job.metrics:
            last_chunks = [*_take_chunks(reversed(last_chunks), _LAST_ROUNDS)[::-1], chunk]
        scored = {n: chunk[max(n - n_drawn, 0) :] for n in set(n_training)}
        n_drawn += len(chunk)
        for n, rounds in scored.items():
            if rounds:
                uniform[n] += uniform_regret(rounds)
        for player in players:
            if rounds := scored[player.n_training]:
                with outcome.isolating(player.entry):
                    with stopwatch.charging(player.entry.key), timed("choose"):
                        slots, probabilities = player.driver.play(player.entry.policy.to_play(rounds))
                    player.scorecard.add(rounds, slots)
                    if player.trace:
                        player.trace.add(rounds, slots, probabilities)
        players = [player for player in players if player.entry.key not in outcome.failures]
        if not players:
            break

    phases = {player.entry.key: stopwatch.phases(player.entry.key) for player in players}
    if players and not job.is_tuning:
        for player in players:
            player.driver.agent.clock = outline.rounds - player.n_training
        test_chunks = _score_test_rounds(players, environment, outcome)
        if job.metrics:
            rounds = (
                joined_with_means(test_chunks)
                if test_chunks
                else joined_with_means(last_chunks)[-_LAST_ROUNDS:]
            )
            _apply_metrics(players, rounds, job, environment, cache, outcome)

    for player in players:
        scorecard = player.scorecard
        key = player.entry.key
        if key in outcome.failures:
            continue
        totals = {name: curve[-1] for name, curve in scorecard.curves.items()} | player.measures
        totals["uniform_regret"], totals["uniform_variance"] = uniform[player.n_training].tolist()
        results = {"totals": totals, "pulls": scorecard.pulls.tolist(), "rounds": scorecard.rounds.tolist()}
        outcome.record.policies[key] = PolicyRecord(
            name=player.entry.name,
            seconds=sum(phases[key].values()),
            phases=phases[key],
            results=results | {"curves": scorecard.curves, "fitted": player.driver.agent.transform.fitted},
        )
        if player.trace:
            outcome.traces[key] = player.trace.content()
    return outcome
