"""A policy in use: raw values in, an action and its true probability out."""

import os
import secrets
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Self

import numpy as np

from cbandit.agents.agent import Agent, ModelAgent
from cbandit.agents.batch import BatchAgent
from cbandit.agents.tasks import carried_model
from cbandit.core.arrays import Ints
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import Offers
from cbandit.core.state import plain, rebuilt, require
from cbandit.core.streams import Streams
from cbandit.serving.arms import check_propensity
from cbandit.serving.deciding import Decisions, decide, decide_within, opened
from cbandit.serving.definition import Blueprint, saved_settings
from cbandit.serving.file import read_archive, refusing_damage, write_archive
from cbandit.serving.inputs import Context, Inputs
from cbandit.serving.options import Menu, Menus
from cbandit.tables.arms import read_budget
from cbandit.tables.offered import refuse_unoffered

if TYPE_CHECKING:  # a server that decides one row at a time starts sooner without pandas
    import pandas as pd


class Decision(NamedTuple):
    action: Any
    propensity: float  # the probability that it had. NaN if a user's class returned a bare arm
    scores: dict[Any, float]  # each open arm's expected reward. NaN from a policy that does not estimate them


class Policy:
    """Chooses actions for raw contexts, learns from their outcomes, and can be saved. Threads may share one."""

    def __init__(
        self,
        policy: str | Mapping[str, Any] | type = "auto",
        *,
        arms: Sequence[Any] | None = None,
        example: Any = None,
        items: Any = None,
        item: str | None = None,
        seed: int | None = None,
        explore: float = 0.0,
        minimize: bool = False,
        costs: Mapping[Any, float] | None = None,
        horizon: int | None = None,
    ) -> None:
        """A cold policy: a preset's name, a policy's keys as in a config, or your own class.

        `example` holds typical contexts, which fix the encoding: a data frame, a list of dicts, or a file.
        In place of `arms`, `items` has a row of features for each item, and `item` names its column of ids.
        """
        from cbandit.serving.cold import cold_start

        started = cold_start(
            policy, arms, example, seed, explore, minimize, costs or {}, horizon, items, item
        )
        self._adopt(*started, seed)

    @classmethod
    def assemble(cls, blueprint: Blueprint, agent: Agent, seed: int | Literal["saved"] | None) -> Self:
        policy = cls.__new__(cls)
        policy._adopt(blueprint, agent, seed)
        return policy

    def _adopt(self, blueprint: Blueprint, agent: Agent, seed: int | Literal["saved"] | None) -> None:
        self.blueprint, self._agent, self._lock = blueprint, agent, threading.Lock()
        self._encoder, self._terms = blueprint.encoder, blueprint.terms
        self._menus, self._inputs = Menus(blueprint, agent.catalogue), Inputs(blueprint, agent.wants_raw)
        # Whether the quick paths for one row may be taken.
        self._chooses_by_row = blueprint.support is None and blueprint.items is None
        self._learns_by_row = (
            blueprint.items is None
            and isinstance(agent, ModelAgent)
            and not (isinstance(agent, BatchAgent) or agent.model.reads_propensities)
        )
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
        arms = f"items={len(self.arms):,}" if self.blueprint.items else f"arms={self.arms!r}"
        return f"Policy({self.name!r}, {arms}, columns={self.columns!r}, rounds={self.rounds:,})"

    def choose(
        self, context: Context | None = None, available: Iterable[Any] | None = None, items: Any = None
    ) -> Decision:
        """One decision, among the `available` arms or else all. It teaches the policy nothing.

        `items` is a data frame with a row for each option, in place of the policy's own.
        """
        if (budget := self.blueprint.budget) and budget.binds:
            raise InputError(
                f"The policy has a budget of {budget.share:g}, which is a share of a list. Give the whole list to "
                "choose_many, or lift the budget with set_budget(1)."
            )
        context = self._inputs.context(context)
        x, agent, terms = self._encoder.encode_row(context), self._agent, self._terms
        available = self._inputs.available(context, available)
        if items is None and self._chooses_by_row and isinstance(agent, ModelAgent):
            offered = None if available is None else terms.offered(available)
            with self._lock:
                self._keep_draws_apart()
                slot, chances, net = agent.decide_row(x, offered)
                if share := self.blueprint.explore:
                    slot = int(agent.rng.random() * len(chances)) if agent.rng.random() < share else slot
            scores = net if terms.sign > 0 else [0 - score for score in net]
            propensity = (1 - share) * chances[slot] + share / len(chances)
            if propensity > 1:  # by rounding
                propensity = 1.0
            names = terms.actions if offered is None else [terms.actions[arm] for arm in offered]
            return Decision(names[slot], propensity, dict(zip(names, scores, strict=False)))

        menu = self._menus.to_choose(items)
        every = menu.offers(x[None], self._inputs.raw(context), self._inputs.offered(menu, available))
        made, own = self._decide(menu, every)
        actions, scores = menu.terms.actions, terms.scores(made.scores[0]).tolist()
        scored = {actions[arm]: score for arm, score in zip(own.arms[0].tolist(), scores, strict=True)}
        return Decision(actions[made.arms.item()], made.propensities.item(), scored)

    def choose_many(
        self,
        frame: pd.DataFrame,
        available: Iterable[Any] | None = None,
        scores: bool = False,
        items: Any = None,
    ) -> pd.DataFrame:
        """A copy of the frame with `action` and `propensity`, and if asked a column `score:ARM` for each arm.

        `available` lists the arms for every row, or names a column that holds each row's, joined by |.
        """
        from cbandit.serving.frames import as_frame, availability, available_column, with_decisions

        frame, menu = as_frame(frame), self.menu(items)
        available = available_column(frame, self.blueprint, menu.terms) if available is None else available
        made = self.decide_rows(frame, menu, availability(menu.terms, frame, available), scores)
        return with_decisions(frame, menu.terms, made)

    def menu(self, items: Any = None) -> Menu:
        """The arms that `decide_rows` chooses among."""
        return self._menus.to_choose(items)

    def decide_rows(self, frame: pd.DataFrame, menu: Menu, available: Ints | None, scores: bool) -> Decisions:
        """`choose_many`, as arrays."""
        n, n_scores = len(frame), len(menu.catalogue) * scores
        refuse_beyond_memory(
            24.0 * n * n_scores, f"Scores for {n:,} rows and {n_scores:,} arms", "Leave them out."
        )
        offered = menu.offered(n, available)
        chunks = self._inputs.chunks(n, menu, offered)
        parts = (
            menu.offers(*self._inputs.encoded(frame.iloc[rows]), None if offered is None else offered[rows])
            for rows in chunks
        )
        if (budget := menu.budget(self.blueprint)) and budget.binds and n:
            with self._lock:
                self._keep_draws_apart()
                pairs = ((opened(self.blueprint, menu, every), every) for every in parts)
                made = decide_within(self._agent, self.explore, budget, pairs)
            return made._replace(scores=self._terms.scores(made.scores[:, :n_scores]))
        made = Decisions(np.zeros(n, np.int64), np.zeros(n), np.zeros((n, n_scores)))
        for rows, every in zip(chunks, parts, strict=True):
            part, own = self._decide(menu, every)
            made.arms[rows], made.propensities[rows] = part.arms, part.propensities
            if scores:
                made.scores[rows] = self._terms.scores(own.by_arm(part.scores, np.nan))
        return made

    def _decide(self, menu: Menu, every: Offers) -> tuple[Decisions, Offers]:
        """And what was open."""
        own = opened(self.blueprint, menu, every)
        with self._lock:
            self._keep_draws_apart()
            made = decide(self._agent, self.blueprint.explore, own, every)
            self._menus.remember(own, made.arms)
        return made, own

    def update(
        self,
        context: Context | None,
        action: Any,
        reward: float,
        propensity: float | None = None,
        available: Iterable[Any] | None = None,
        items: Any = None,
    ) -> None:
        """Learn one outcome, in the reward's own units and sign. Outcomes may come late, and in any order.

        `available` and `items` are as they were for `choose`. An item that it chose lately needs neither.
        """
        context, agent = self._inputs.context(context), self._agent
        x, chance = self._encoder.encode_row(context), check_propensity(propensity)
        if available is None and items is None and self._learns_by_row and isinstance(agent, ModelAgent):
            net = self._terms.net(arm := self._terms.place(action), reward)
            with self._lock:
                agent.update_row(x, arm, net)
            return
        with self._lock:
            available = self._inputs.available(context, available)
            menu = self._menus.to_learn(items, [action], available is not None, x)
            net = menu.terms.net(arm := menu.terms.place(action), reward)
            offered = None if menu.averages is not None else self._inputs.offered(menu, available)
            if offered is not None and arm not in offered:
                raise InputError(f"The action {action!r} is not among the arms that were available.")
            outcome = np.array([arm]), np.array([net]), np.array([chance])
            agent.update(menu.logged(x[None], self._inputs.raw(context), offered, *outcome))
            if isinstance(agent, BatchAgent):
                agent.refit(only_if_stale=True)

    def update_many(
        self,
        frame: pd.DataFrame,
        *,
        action: str = "action",
        reward: str = "reward",
        propensity: str | None = None,
        task: str | None = None,
        available: Iterable[Any] | None = None,
        items: Any = None,
    ) -> None:
        """Learn each row's outcome, in order. If any row is bad, none is learned.

        With `task`, that column groups the rows into finished campaigns. Each is learned as a task of its own,
        and the policy is left at the start of the next. `available` and `items` are as for `choose_many`.
        """
        from cbandit.serving.frames import as_frame

        self.learn_rows(frame := as_frame(frame), frame, action, reward, propensity, task, available, items)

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
        frame: pd.DataFrame,
        outcomes: pd.DataFrame,
        action: str,
        reward: str,
        propensity: str | None,
        task: str | None = None,
        available: Iterable[Any] | None = None,
        items: Any = None,
    ) -> None:
        """`update_many`, with the contexts in one frame, and their outcomes and what was available in another."""
        from cbandit.serving import frames

        actions = frames.read_actions(outcomes, action)
        menu = None if items is None else self.menu(items)
        if available is None:
            available = frames.available_column(outcomes, self.blueprint, menu.terms if menu else self._terms)
        if menu is None:
            with self._lock:
                menu = self._menus.to_learn(None, actions.unique().tolist(), available is not None)
        arms, net, propensities = frames.read_outcomes(menu.terms, outcomes, actions, reward, propensity)
        offered = None
        if menu.averages is None:
            offered = menu.offered(len(frame), frames.availability(menu.terms, outcomes, available))
        if offered is not None:
            refuse_unoffered(actions, actions, arms, offered, "Correct it, or the arms that were available.")
        if task is not None:
            self._require_carry()
        chunks = self._inputs.chunks(len(frame), menu, offered)
        for rows in chunks[task is None :]:  # only to refuse a bad cell before anything is learned
            self._encoder.encode(frame.iloc[rows])

        def learn(rows: slice | Ints) -> None:
            own, chances = (
                None if offered is None else offered[rows],
                None if propensities is None else propensities[rows],
            )
            self._agent.update(
                menu.logged(*self._inputs.encoded(frame.iloc[rows]), own, arms[rows], net[rows], chances)
            )

        with self._lock:
            if task is None:
                for rows in chunks:
                    learn(rows)
            else:
                for own in frames.task_rows(outcomes, task):
                    self._end_task()
                    for rows in self._inputs.chunks(len(own), menu, offered):
                        learn(own[rows])
                self._end_task()
            if isinstance(self._agent, BatchAgent):
                self._agent.refit()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Policy is not pickled or copied. Use its `save` method, and `Policy.load`.")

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
            blueprint.check()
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
