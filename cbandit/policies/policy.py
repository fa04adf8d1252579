"""A policy in use: raw values in, an action and its true probability out."""

import os
import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import Logged, Offers
from cbandit.core.state import plain, rebuilt, require
from cbandit.core.streams import Streams
from cbandit.policies.agent import Agent, ModelAgent
from cbandit.policies.archive import read_archive, refusing_damage, write_archive
from cbandit.policies.batch import BatchAgent
from cbandit.policies.blueprint import Blueprint, saved_settings
from cbandit.policies.tasks import carried_model
from cbandit.policies.terms import check_propensity, read_budget
from cbandit.tables.raw import raw_rows, raw_rows_of

if TYPE_CHECKING:  # a server that decides one row at a time starts sooner without pandas
    import pandas as pd

Context = Mapping[str, Any]
_VALUES_AT_ONCE = 1 << 20


class Decision(NamedTuple):
    action: Any
    propensity: float  # the probability that it had. NaN if a user's class returned a bare arm
    scores: dict[Any, float]  # each open arm's expected reward. NaN from a policy that does not estimate them


class Decisions(NamedTuple):
    """For n rows."""

    arms: Ints
    propensities: Floats
    scores: Floats  # (n, K), with NaN for an arm that was not open. (n, 0) if nobody asked


class Policy:
    """Chooses actions for raw contexts, learns from their outcomes, and can be saved. Threads may share one."""

    def __init__(
        self,
        policy: str | Mapping[str, Any] | type = "auto",
        *,
        arms: Sequence[Any],
        example: Any = None,
        seed: int | None = None,
        explore: float = 0.0,
        minimize: bool = False,
        costs: Mapping[Any, float] | None = None,
        horizon: int | None = None,
    ) -> None:
        """A cold policy: a preset's name, a policy's keys as in a config, or your own class.

        `example` holds typical contexts, which fix the encoding: a data frame, a list of dicts, or a file.
        """
        from cbandit.policies.cold import cold_start

        self._adopt(*cold_start(policy, arms, example, seed, explore, minimize, costs or {}, horizon), seed)

    @classmethod
    def assemble(cls, blueprint: Blueprint, agent: Agent, seed: int | Literal["saved"] | None) -> Self:
        policy = cls.__new__(cls)
        policy._adopt(blueprint, agent, seed)
        return policy

    def _adopt(self, blueprint: Blueprint, agent: Agent, seed: int | Literal["saved"] | None) -> None:
        self.blueprint, self._agent, self._lock = blueprint, agent, threading.Lock()
        self._encoder, self._terms, self._support = blueprint.encoder, blueprint.terms, blueprint.support
        if seed != "saved":
            agent.reseed(check_seed(seed))
        self._process = os.getpid() if seed is None else None

    def _keep_draws_apart(self) -> None:
        """A server that loads a policy and then forks would give every worker the same draws."""
        if self._process is not None and self._process != os.getpid():
            self._process = os.getpid()
            self._agent.reseed(check_seed(None))

    @property
    def name(self) -> str:
        return self.blueprint.name

    @property
    def arms(self) -> list[Any]:
        return list(self._terms.actions)

    @property
    def columns(self) -> list[str]:
        """What a context must hold. Anything else in it is ignored."""
        return list(self._encoder.columns)

    @property
    def rounds(self) -> int:
        """How many rows it has learned from."""
        return self._agent.clock

    @property
    def explore(self) -> float:
        """The share of decisions that get any available arm at random."""
        return self.blueprint.explore

    @explore.setter
    def explore(self, share: float) -> None:
        with self._lock:
            self.blueprint = replace(self.blueprint, explore=share)

    def set_budget(self, share: float | None, baseline: Any = None) -> None:
        """From now on at most this share of each list gets another arm than the baseline. 1 lifts the limit.

        What is None stays as it was.
        """
        with self._lock:
            budget = read_budget(self._terms.names, baseline, share, self.blueprint.budget)
            self.blueprint = replace(self.blueprint, budget=budget)

    def __repr__(self) -> str:
        return f"Policy({self.name!r}, arms={self.arms!r}, columns={self.columns!r}, rounds={self.rounds:,})"

    def choose(self, context: Context | None = None, available: Iterable[Any] | None = None) -> Decision:
        """One decision, among the `available` arms or else all. It teaches the policy nothing."""
        if (budget := self.blueprint.budget) and budget.binds:
            raise InputError(
                f"The policy has a budget of {budget.share:g}, which is a share of a list. Give the whole list to "
                "choose_many, or lift the budget with set_budget(1)."
            )
        context = self._context(context)
        x, agent, terms = self._encoder.encode_row(context), self._agent, self._terms
        if available is None and self._support is None and isinstance(agent, ModelAgent):
            with self._lock:
                self._keep_draws_apart()
                arm, chances, net = agent.decide_row(x)
                if share := self.blueprint.explore:
                    arm = int(agent.rng.random() * len(chances)) if agent.rng.random() < share else arm
            scores = net if terms.sign > 0 else [0 - score for score in net]
            propensity = (1 - share) * chances[arm] + share / len(chances)
            return Decision(terms.actions[arm], propensity, dict(zip(terms.actions, scores, strict=False)))

        offers = self._offers(x[None], raw_rows(self._encoder, [context]) if agent.wants_raw else None)
        mask = None if available is None else terms.mask(available)[None]
        made, opened = self._decide(offers, mask)
        scored = {terms.actions[arm]: made.scores.item(0, arm) for arm in opened.arms[0].tolist()}
        return Decision(terms.actions[made.arms.item()], made.propensities.item(), scored)

    def choose_many(
        self, frame: "pd.DataFrame", available: Iterable[Any] | None = None, scores: bool = False
    ) -> "pd.DataFrame":
        """A copy of the frame with `action` and `propensity`, and if asked a column `score:ARM` for each arm.

        `available` lists the arms for every row, or names a column that holds each row's, joined by |.
        """
        from cbandit.policies.frames import as_frame, availability, with_decisions

        frame = as_frame(frame)
        made = self.decide_rows(frame, availability(self._terms, frame, available), scores)
        return with_decisions(frame, self._terms, made)

    def decide_rows(self, frame: "pd.DataFrame", available: Bools | None, scores: bool) -> Decisions:
        """`choose_many`, as arrays."""
        if (budget := self.blueprint.budget) and budget.binds and len(frame):
            return self._decide_within(budget, frame, available, scores)
        n, n_arms = len(frame), len(self._terms.actions)
        made = Decisions(np.zeros(n, np.int64), np.zeros(n), np.zeros((n, n_arms if scores else 0)))
        for rows in self._chunks(n):
            part, _ = self._decide(
                self._offers_in(frame.iloc[rows]), None if available is None else available[rows]
            )
            made.arms[rows], made.propensities[rows] = part.arms, part.propensities
            if scores:
                made.scores[rows] = part.scores
        return made

    def _decide_within(
        self, budget: Budget, frame: "pd.DataFrame", available: Bools | None, scores: bool
    ) -> Decisions:
        """Every row is scored before any is decided, since they compete for the budget."""
        chances, net = np.zeros((2, len(frame), len(self._terms.actions)))
        told = np.ones(len(frame), bool)
        with self._lock:
            self._keep_draws_apart()
            for rows in self._chunks(len(frame)):
                own = self._opened(
                    self._offers_in(frame.iloc[rows]), None if available is None else available[rows]
                )
                choices = self._agent.decide(own)
                told[rows] = ~np.isnan(choices.probabilities[:, 0])
                chances[rows], net[rows] = choices.by_arm(own)
            available = np.ones(chances.shape, bool) if available is None else available
            arms, propensities = budget.spend(chances, net, available, self.explore, self._agent.rng)
        shown = self._terms.scores(net if scores else net[:, :0])
        return Decisions(arms, np.where(told | (self.explore == 1), propensities, np.nan), shown)

    def _opened(self, offers: Offers, available: Bools | None) -> Offers:
        """What is open to the policy itself: the available arms that its log could judge, if there are any."""
        if self._support is None:
            return offers.only(available)
        opened = self._support.allowed(offers.contexts)
        if available is not None:
            opened = np.where((opened & available).any(axis=1, keepdims=True), opened & available, available)
        return offers.only(opened)

    def _decide(self, offers: Offers, available: Bools | None) -> tuple[Decisions, Offers]:
        """And what was open. Exploring reaches every available arm, so that the next log can judge the others."""
        own, every, agent = self._opened(offers, available), offers.only(available), self._agent
        with self._lock:
            self._keep_draws_apart()
            choices, share = agent.decide(own), self.blueprint.explore
            arms = own.arms_at(choices.slots)
            if share:
                explores = agent.rng.random(len(arms)) < share
                arms = np.where(explores, every.arms_at(agent.rng.integers(every.counts)), arms)
        chances = own.by_arm(choices.probabilities)[np.arange(len(arms)), arms] if share < 1 else 0.0
        scores = self._terms.scores(own.by_arm(choices.scores, np.nan))
        return Decisions(arms, (1 - share) * chances + share / every.counts, scores), own

    def update(
        self, context: Context | None, action: Any, reward: float, propensity: float | None = None
    ) -> None:
        """Learn one outcome, in the reward's own units and sign. Outcomes may come late, and in any order."""
        context, agent, arm = self._context(context), self._agent, self._terms.place(action)
        x, net, chance = (
            self._encoder.encode_row(context),
            self._terms.net(arm, reward),
            check_propensity(propensity),
        )
        with self._lock:
            if isinstance(agent, ModelAgent) and not (
                isinstance(agent, BatchAgent) or agent.model.reads_propensities
            ):
                agent.update_row(x, arm, net)
            else:
                offers = self._offers(
                    x[None], raw_rows(self._encoder, [context]) if agent.wants_raw else None
                )
                agent.update(Logged(offers, np.array([arm]), np.array([net]), np.array([chance])))
                if isinstance(agent, BatchAgent):
                    agent.refit(only_if_stale=True)

    def update_many(
        self,
        frame: "pd.DataFrame",
        *,
        action: str = "action",
        reward: str = "reward",
        propensity: str | None = None,
        task: str | None = None,
    ) -> None:
        """Learn each row's outcome, in order. If any row is bad, none is learned.

        With `task`, that column groups the rows into finished campaigns. Each is learned as a task of its own,
        and the policy is left at the start of the next.
        """
        from cbandit.policies.frames import as_frame

        self.learn_rows(frame := as_frame(frame), frame, action, reward, propensity, task)

    def next_task(self) -> None:
        """End the current campaign. Outcomes from now on are the next one's."""
        self._require_carry()
        with self._lock:
            self._end_task()

    def _require_carry(self) -> None:
        if self.blueprint.settings.get("carry", "none") == "none":
            raise InputError(
                "This policy carries nothing from one task to the next, so it would forget all that it has learned. "
                'Make it with a carry, as in Policy({"kind": "auto", "carry": "learned"}, ...).'
            )

    def _end_task(self) -> None:
        if model := carried_model(self._agent):
            model.next_task()

    def learn_rows(
        self,
        frame: "pd.DataFrame",
        outcomes: "pd.DataFrame",
        action: str,
        reward: str,
        propensity: str | None,
        task: str | None = None,
    ) -> None:
        """`update_many`, with the contexts in one frame and their outcomes in another."""
        from cbandit.policies.frames import read_outcomes, task_rows

        arms, net, propensities = read_outcomes(self._terms, outcomes, action, reward, propensity)
        if task is not None:
            self._require_carry()
        chunks = self._chunks(len(frame))
        for rows in chunks[task is None :]:  # only to refuse a bad cell before anything is learned
            self._encoder.encode(frame.iloc[rows])

        def learn(rows: slice | Ints) -> None:
            chances = None if propensities is None else propensities[rows]
            self._agent.update(Logged(self._offers_in(frame.iloc[rows]), arms[rows], net[rows], chances))

        with self._lock:
            if task is None:
                for rows in chunks:
                    learn(rows)
            else:
                for own in task_rows(outcomes, task):
                    self._end_task()
                    for rows in self._chunks(len(own)):
                        learn(own[rows])
                self._end_task()
            if isinstance(self._agent, BatchAgent):
                self._agent.refit()

    def _context(self, given: Any) -> Context:
        context = given if type(given) is dict else _as_mapping(given)
        if self.blueprint.lacks_example and context:
            raise InputError(
                "This policy was made with no `example`, so it would ignore the context. Give Policy some typical "
                "contexts as `example`, or pass none here."
            )
        return context

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Policy is not pickled or copied. Use its `save` method, and `Policy.load`.")

    def _chunks(self, n: int) -> list[slice]:
        size = max(_VALUES_AT_ONCE // (len(self._encoder.features) + len(self._terms.actions)), 1)
        return [slice(start, start + size) for start in range(0, n, size)]

    def _offers(self, contexts: Floats, raw: Any) -> Offers:
        return Offers(contexts, self._agent.catalogue, raw=raw)

    def _offers_in(self, frame: "pd.DataFrame") -> Offers:
        contexts = self._encoder.encode(frame)
        return self._offers(contexts, raw_rows_of(self._encoder, frame) if self._agent.wants_raw else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """One file, which replaces any of that name only once it is whole."""
        with self._lock:
            write_archive(Path(path), {"blueprint": plain(self.blueprint), "state": self._agent.saved()})

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        seed: int | Literal["saved"] | None = None,
        allow_code: bool = False,
    ) -> Self:
        """It draws afresh, unless `seed` is a number, or "saved" to carry on as if it had never stopped."""
        path = Path(path)
        saved = read_archive(path)
        with refusing_damage(path):
            blueprint: Blueprint = rebuilt(Blueprint, saved["blueprint"])
            require(len(blueprint.terms.costs) == len(blueprint.terms.actions) > 1)
            require(not blueprint.budget or 0 <= blueprint.budget.baseline < len(blueprint.terms.actions))
            spec = saved_settings(blueprint, path, allow_code)
        setup = blueprint.setup(Cache(0), Streams(0, 0))
        agent = spec.build(setup, np.random.default_rng(0))
        with refusing_damage(path):
            agent.restore(saved["state"])
            require(agent.transform(setup.sample).shape == setup.sample.shape)
        return cls.assemble(blueprint, agent, seed)


def check_seed(seed: object) -> int:
    """None asks for a fresh one."""
    if seed is None:
        return secrets.randbits(63)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed = {seed!r}: it should be a whole number from 0 up.")
    return int(seed)


def _as_mapping(context: Any) -> Context:
    if isinstance(context, Mapping):
        return context
    if context is None:
        return {}
    if getattr(context, "ndim", None) == 2 and len(context) == 1 and hasattr(context, "to_dict"):
        return dict(context.to_dict("records")[0])
    if getattr(context, "ndim", None) == 1 and hasattr(context, "to_dict"):
        return dict(context.to_dict())
    raise InputError(
        f"A context is a dict from columns to values, or one row of a data frame, and not a {type(context).__name__} "
        "like this. For many rows, use choose_many or update_many."
    )
