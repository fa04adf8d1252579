"""Defines `Policy`, which takes raw contexts and returns actions with their true probabilities."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, NoReturn, Self

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import PolicyBase
from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, note, suggest, warn
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import Offers
from cbandit.core.wording import counted, fold
from cbandit.serving.contexts import Context, as_context, available_in, read_propensity, read_reward
from cbandit.serving.deciding import Decisions, decide, decide_one, decide_within_budget, supported
from cbandit.serving.definition import Definition
from cbandit.serving.description import describe_policy
from cbandit.serving.familiarity import ContextWatch
from cbandit.serving.file import Origin, PolicyParts, read_policy, write_policy
from cbandit.serving.forking import ForkSafeLock
from cbandit.serving.freezing import frozen_copy
from cbandit.serving.history import History
from cbandit.serving.options import Options, OptionSource
from cbandit.tables.arms import net_reward, read_budget
from cbandit.tables.encoding.raw import raw_rows, raw_rows_of

# A server that decides one row at a time starts sooner without pandas, so the methods for batches import their parts.
if TYPE_CHECKING:
    import pandas as pd

    from cbandit.serving.batches import Batch
    from cbandit.serving.learning import Outcomes

Seed = int | Literal["saved"] | None


class Decision(NamedTuple):
    """What `Policy.choose` returns.

    Attributes:
        action: The arm to give, with the type that it had in the training data.
        propensity: The probability with which it was chosen. Log it beside the action. It is NaN if your own
            class returned a bare arm.
        scores: The expected reward of each arm that the policy could choose, with costs and in the reward's own
            sign. They are NaN for a policy that estimates none, such as `random`.
    """

    action: Any
    propensity: float
    scores: dict[Any, float]


class Policy:
    """Chooses actions for raw contexts, learns from their outcomes, and is saved as one file.

    This constructor makes a cold policy, which has learned nothing. `Result.policy` gives a trained one, and
    `Policy.load` a saved one. Threads may share a policy: their calls take turns.

    Args:
        policy: A preset's name, a policy's keys as in a config, or your own class.
        arms: The actions to choose among: names, numbers or booleans.
        example: Typical contexts, as a data frame, a list of dicts or a file. They fix how each column is
            encoded. Without them the policy has no context.
        items: In place of `arms`, a table with a row of features for each item.
        item: The column of `items` that holds their ids, if its name does not show that.
        seed: Makes the choices repeat. By default they are drawn afresh.
        explore: The share of decisions that get an available arm uniformly at random.
        minimize: Whether a lower reward is better.
        costs: A dict from arms to their costs, in the reward's units. An arm that is left out costs nothing.
        horizon: The number of rounds to come, for a class of your own that asks for it.

    Example:
        >>> policy = Policy("linucb", arms=["mail", "call"], example=[{"age": 20}, {"age": 70}], seed=0)
        >>> policy.update({"age": 25}, "mail", 1.0)
        >>> policy.choose({"age": 24}).action
        'mail'
    """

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
        from cbandit.serving.cold import cold_start

        parts = cold_start(
            policy, arms, example, check_seed(seed), explore, minimize, costs or {}, horizon, items, item
        )
        self._adopt(parts, seed)

    def _adopt(self, parts: PolicyParts, seed: Seed) -> None:
        """Initialise the policy from its parts. `seed` is as for `load`."""
        self._definition: Definition = parts.definition
        self._spec: PolicyBase = parts.spec
        self._agent: Agent = parts.agent
        self._history: History = parts.history
        self._origin: Origin | None = parts.origin
        self._option_source = OptionSource(parts.definition, parts.agent.catalogue)
        self._watch = ContextWatch(parts.definition.encoder)
        if seed != "saved":
            parts.agent.reseed(check_seed(seed))
        # A server that loads a policy and then forks must not give every worker the same draws.
        self._fork_safety = ForkSafeLock(partial(_reseed_at_random, parts.agent) if seed is None else None)
        self._lock = self._fork_safety.lock

    @property
    def name(self) -> str:
        """The name of its preset, or the name that it had in its run."""
        return self._definition.name

    @property
    def arms(self) -> list[Any]:
        """Its actions, or the ids of its own items."""
        return list(self._definition.arms.actions)

    @property
    def columns(self) -> list[str]:
        """The keys that a context must hold."""
        return list(self._definition.encoder.columns)

    @property
    def rounds(self) -> int:
        """How many rows it has learned from."""
        return self._agent.clock

    @property
    def rows_held(self) -> int:
        """How many training rows its saved file holds, apart from any that a class of your own keeps."""
        with self._lock:
            return 0 if self._definition.frozen else len(self._agent.training_rows())

    @property
    def explore(self) -> float:
        """The share of decisions that get an available arm uniformly at random. It can be set."""
        return self._definition.explore

    @explore.setter
    def explore(self, share: float) -> None:
        with self._lock:
            self._definition = replace(self._definition, explore=share)

    def set_budget(self, share: float | None, baseline: Any = None) -> None:
        """Limit the share of each batch that gets another arm than the baseline.

        Args:
            share: From 0 to 1, where 1 lifts the limit. None keeps the present share.
            baseline: The arm that stands for doing nothing. None keeps the present one.

        Example:
            >>> policy = Policy("always:mail", arms=["none", "mail"], seed=0)
            >>> policy.set_budget(0.25, baseline="none")
            >>> policy.choose_many([{"id": n} for n in range(8)])["action"].tolist().count("mail")
            2
        """
        with self._lock:
            budget = read_budget(self._definition.arms.names, baseline, share, self._definition.budget)
            self._definition = replace(self._definition, budget=budget)

    def describe(self) -> str:
        """Describe the policy as `cbandit inspect` does: its arms, columns, source, updates and training rows.

        Example:
            >>> print(Policy("greedy", arms=["mail", "call"], seed=0).describe())
            Policy:       greedy
            ...
            Arms:         mail, call
            ...
        """
        with self._lock:
            return describe_policy(self._definition, self._spec, self._agent, self._history)

    def __repr__(self) -> str:
        arms = f"items={len(self.arms):,}" if self._definition.items else f"arms={self.arms!r}"
        return f"Policy({self.name!r}, {arms}, columns={self.columns!r}, rounds={self.rounds:,})"

    def choose(
        self, context: Context | None = None, available: Iterable[Any] | None = None, items: Any = None
    ) -> Decision:
        """Make one decision. It teaches the policy nothing.

        Args:
            context: A dict from columns to values, or one row of a data frame. Keys match in any case, and
                None or NaN is a missing value.
            available: The arms to choose among. By default those that the context lists, or else all.
            items: A table with a row for each item on offer, in place of the policy's own items.

        Example:
            >>> Policy("greedy", arms=[0, 1, 2], seed=0).choose(available=[2])
            Decision(action=2, propensity=1.0, scores={2: 0.0})
        """
        definition = self._definition
        agent = self._agent
        if definition.budget and definition.budget.binds:
            raise InputError(
                f"The policy has a budget of {definition.budget.share:g}, which is a share of a batch. Give the whole "
                "batch to choose_many, or lift the budget with set_budget(1)."
            )
        context = as_context(context, definition)
        x = self._watch.encode(context)
        options = self._option_source.to_choose(items)
        arms = options.arms
        if available is None:
            available = available_in(context, definition, arms)
        offered = None if available is None else arms.offered(available)

        # The quick path, which makes no arrays, is for fixed arms that no training log restricts.
        if items is None and definition.support is None and agent.decides_by_row:
            with self._lock:
                slot, propensity, scores = decide_one(agent, definition.explore, x, offered)
            actions = arms.actions if offered is None else [arms.actions[arm] for arm in offered]
            scores = scores if arms.sign > 0 else [0 - score for score in scores]
            return Decision(actions[slot], propensity, dict(zip(actions, scores, strict=False)))

        places = options.offered(1, None if offered is None else np.array([offered]))
        decisions, allowed = self._decide(options, options.offers(x[None], self._raw(context), places))
        actions = [arms.actions[arm] for arm in allowed.arms[0].tolist()]
        scores = arms.scores(decisions.scores[0]).tolist()
        return Decision(
            arms.actions[decisions.arms.item()],
            decisions.propensities.item(),
            dict(zip(actions, scores, strict=True)),
        )

    def choose_many(
        self,
        frame: Any,
        available: Iterable[Any] | None = None,
        scores: bool = False,
        items: Any = None,
        *,
        exclude: Collection[Any] = (),
        allow_new: Collection[str] = (),
        read: Mapping[str, Any] | None = None,
    ) -> Any:
        """Make a decision for each row, as `cbandit recommend` does.

        Args:
            frame: A table of pandas, polars, pyarrow or DuckDB, a list of dicts, or a file.
            available: The arms for every row, or the name of a column that lists each row's arms. By default,
                the column that listed them in training, or one named `available`.
            scores: Whether to add each arm's expected reward, in columns named `score:ARM`.
            items: A table or a file with a row for each item on offer, in place of the policy's own items.
            exclude: Arms that no row may get.
            allow_new: Columns to accept without a warning, however unfamiliar their values are.
            read: How a file was saved: any keys of `environment.read`.

        Returns:
            A copy of the table, of the same type, with the columns `action` and `propensity`. If it has those
            already, the new ones start with `new_`. A list or a file gives a pandas frame.

        Example:
            >>> policy = Policy("always:mail", arms=["mail", "call"], seed=0)
            >>> policy.choose_many([{"name": "Ada"}, {"name": "Bo"}])
              name action  propensity
            0  Ada   mail         1.0
            1   Bo   mail         1.0
        """
        from cbandit.serving.batches import read_batch, read_options
        from cbandit.serving.recommending import note_decisions, offered_arms, with_decisions

        definition = self._definition
        file_options = read_options(read)
        allow_new = self._known_columns(allow_new)
        batch = read_batch(frame, definition.encoder, file_options, allow_new)
        options = self._option_source.to_choose(items, file_options, allow_new)
        offered = offered_arms(batch, definition, options, available, _as_list(exclude))
        decisions = self._decide_batch(batch, options, offered, len(options.catalogue) if scores else 0)
        note_decisions(definition, options, decisions)
        return with_decisions(batch, options, decisions, self._option_source.has_other_features(options))

    def _decide_batch(self, batch: Batch, options: Options, offered: Ints | None, n_scores: int) -> Decisions:
        """Decide a batch in chunks. `n_scores` is the number of arms if their scores are wanted, and otherwise 0."""
        definition = self._definition
        n = len(batch)
        refuse_beyond_memory(
            24.0 * n * n_scores, f"Scores for {n:,} rows and {n_scores:,} arms", "Leave them out."
        )
        chunks = options.chunks(n, len(definition.encoder.features), offered)
        offers = (
            options.offers(
                *self._encoded(batch.values.iloc[rows]), None if offered is None else offered[rows]
            )
            for rows in chunks
        )
        budget = options.budget(definition)
        if budget and budget.binds and n:
            with self._lock:
                pairs = (
                    (supported(definition.support, options, available), available) for available in offers
                )
                decisions = decide_within_budget(self._agent, self.explore, budget, pairs)
            return decisions._replace(scores=options.arms.scores(decisions.scores[:, :n_scores]))
        decisions = Decisions(np.zeros(n, np.int64), np.zeros(n), np.zeros((n, n_scores)))
        for rows, available in zip(chunks, offers, strict=True):
            in_chunk, allowed = self._decide(options, available)
            decisions.arms[rows] = in_chunk.arms
            decisions.propensities[rows] = in_chunk.propensities
            if n_scores:
                decisions.scores[rows] = options.arms.scores(allowed.by_arm(in_chunk.scores, np.nan))
        return decisions

    def _decide(self, options: Options, available: Offers) -> tuple[Decisions, Offers]:
        """Choose an arm for each row. Also returns the arms that the training log supports in each row."""
        allowed = supported(self._definition.support, options, available)
        with self._lock:
            decisions = decide(self._agent, self._definition.explore, allowed, available)
            self._option_source.remember(allowed, decisions.arms)
        return decisions, allowed

    def update(
        self,
        context: Context | None,
        action: Any,
        reward: Any,
        propensity: float | None = None,
        available: Iterable[Any] | None = None,
        items: Any = None,
    ) -> None:
        """Learn one outcome. Outcomes may come late and in any order, and every call counts.

        Args:
            context: The context that the decision was made for.
            action: The arm that was given.
            reward: What it earned, in the reward's own units and sign: a number, or yes or no.
            propensity: The probability with which the arm was chosen, if it is known.
            available: The arms that were on offer, as for `choose`.
            items: The items that were on offer, as for `choose`. They may be left out if this policy chose the
                item recently, since it remembers the features of such items.

        Example:
            >>> policy = Policy("greedy", arms=["mail", "call"], seed=0)
            >>> policy.update(None, "mail", 0.0, propensity=0.5)
            >>> policy.update(None, "call", 1.0, propensity=0.5)
            >>> policy.rounds, policy.choose().action
            (2, 'call')
        """
        definition = self._definition
        agent = self._agent
        history = self._history
        self._refuse_if_frozen()
        context = as_context(context, definition)
        x = self._watch.encode(context)
        reward = read_reward(reward)
        chance = read_propensity(propensity)
        options = None if items is None else self._option_source.to_choose(items)
        if available is None:
            available = available_in(context, definition, options.arms if options else None)
        if not history.lowest <= reward <= history.highest:
            low, high = history.usual_rewards()
            if not low <= reward <= high:
                warn(
                    f"In an update, {history.describe_outlier(reward)}. One such value can outweigh all the rest."
                )

        with self._lock:
            options = options or self._option_source.to_learn([action], available is not None, x)
            arms = options.arms
            arm = arms.place(action)
            net = net_reward(reward, arms.sign, arms.costs[arm])
            if arms.needs_binary and net not in (0, 1):
                raise InputError(f"The reward is {reward:g}, and {arms.needs_binary} needs 0 or 1.")
            if available is None and items is None and agent.learns_by_row:
                agent.update_row(x, arm, net)
            else:
                offered = None
                knows_offers = options.mean_options is None
                if knows_offers:
                    offered = options.offered(
                        1, None if available is None else np.array([arms.offered(available)])
                    )
                if offered is not None and arm not in offered:
                    raise InputError(f"The action {action!r} is not among the arms that were available.")
                outcome = np.array([arm]), np.array([net]), np.array([chance])
                agent.update(options.logged(x[None], self._raw(context), offered, *outcome))
                agent.refit(only_if_stale=True)
            history.add_rewards(reward, reward, 1)

    def update_many(
        self,
        frame: Any,
        *,
        action: str | None = None,
        reward: str = "reward",
        propensity: str | None = None,
        weight: str | None = None,
        task: str | None = None,
        available: Iterable[Any] | None = None,
        items: Any = None,
        again: bool = False,
        allow_new: Collection[str] = (),
        read: Mapping[str, Any] | None = None,
    ) -> None:
        """Learn each row's outcome in order, as `cbandit update` does. If any row is bad, none is learned.

        If the rows begin with a batch of 20 or more that the policy has already learned, that batch is skipped with
        a warning. So a log that keeps growing can be given whole each time.

        Args:
            frame: A table or a file, as for `choose_many`.
            action: The column of actions. By default, the one that `choose_many` added last.
            reward: The column of rewards, in their own units and sign.
            propensity: The column of the actions' probabilities. By default, the one that `choose_many` added last.
            weight: A column that says how many identical rows each stands for. By default, the one from training.
            task: A column that groups the rows into finished campaigns, for a policy with a `carry`. Each is
                learned as a task of its own, and the policy is left at the start of the next.
            available: The arms that were on offer, as for `choose_many`.
            items: The items that were on offer, as for `choose_many`.
            again: Whether to learn rows even if the policy has learned them before.
            allow_new: Columns, the reward's too, to accept without a warning however unfamiliar their values are.
            read: How a file was saved: any keys of `environment.read`.

        Example:
            >>> policy = Policy("greedy", arms=["a", "b"], seed=0)
            >>> counts = [{"action": "a", "reward": 0, "visits": 90}, {"action": "b", "reward": 1, "visits": 10}]
            >>> policy.update_many(counts, weight="visits")
            >>> policy.rounds, policy.choose().action
            (100, 'b')
        """
        from cbandit.serving.batches import read_batch, read_options
        from cbandit.serving.learning import NewRows, OutcomeColumns, read_outcomes, read_tasks

        self._refuse_if_frozen()
        if task is not None:
            self._require_carry()
        definition = self._definition
        file_options = read_options(read)
        allow_new = self._known_columns(allow_new, reward)
        batch = read_batch(frame, definition.encoder, file_options, allow_new, keep_rows=False)
        options = None if items is None else self._option_source.to_choose(items, file_options, allow_new)
        columns = OutcomeColumns(action, reward, propensity, weight)
        tasks = None if task is None else read_tasks(batch, task)

        with self._lock:
            outcomes = read_outcomes(batch, columns, available, options, definition, self._option_source)
            new_rows = NewRows(outcomes, definition, self._history, again)
            new_rows.warn_of_outliers(allow_new)
            rows = new_rows.expanded_by_weight()
            if tasks is None:
                self._learn(outcomes, rows)
            elif len(rows):
                rows = rows[tasks[rows].argsort(kind="stable")]
                for task_rows in np.split(rows, np.flatnonzero(np.diff(tasks[rows])) + 1):
                    self._agent.next_task()
                    self._learn(outcomes, task_rows)
                self._agent.next_task()
            self._agent.refit()
            new_rows.record()
        note(f"{self.name} learned from {counted(len(rows), 'row')}, which makes {self.rounds:,} in all.")

    def _learn(self, outcomes: Outcomes, rows: Ints) -> None:
        """Teach the agent these rows of the outcomes, in order and in chunks."""
        options = outcomes.options
        n_features = len(self._definition.encoder.features)
        for chunk in options.chunks(len(rows), n_features, outcomes.offered):
            chunk_rows = rows[chunk]
            offered = None if outcomes.offered is None else outcomes.offered[chunk_rows]
            propensities = None if outcomes.propensities is None else outcomes.propensities[chunk_rows]
            encoded = self._encoded(outcomes.batch.values.iloc[chunk_rows])
            self._agent.update(
                options.logged(
                    *encoded, offered, outcomes.arms[chunk_rows], outcomes.net[chunk_rows], propensities
                )
            )

    def next_task(self) -> None:
        """End the current campaign, for a policy with a `carry`. Later outcomes belong to the next one.

        Example:
            >>> policy = Policy({"kind": "greedy", "carry": "learned"}, arms=["a", "b"], seed=0)
            >>> policy.update_many([{"action": "a", "reward": 0}, {"action": "b", "reward": 1}] * 10)
            >>> policy.next_task()
            >>> policy.choose().action  # the new campaign starts from what the last one showed
            'b'
        """
        self._refuse_if_frozen()
        self._require_carry()
        with self._lock:
            self._agent.next_task()

    def save(
        self, path: str | os.PathLike[str] | BinaryIO, *, frozen: bool = False, overwrite: bool = False
    ) -> None:
        """Write the policy as one file, which replaces any file of that name only once it is complete.

        Args:
            path: A file's path, or a binary buffer.
            frozen: Write a copy for servers, which holds no training rows and cannot learn.
            overwrite: Replace the file that this policy came from even if another process has saved there
                since. By default that is refused, because it would lose what the other has learned.

        Example:
            >>> import io
            >>> buffer = io.BytesIO()
            >>> Policy("lints", arms=["a", "b"], seed=0).save(buffer, frozen=True)
            >>> Policy.load(io.BytesIO(buffer.getvalue())).arms
            ['a', 'b']
        """
        with self._lock:
            parts = PolicyParts(self._definition, self._spec, self._agent, self._history, self._origin)
            if frozen and not self._definition.frozen:
                parts = frozen_copy(parts)
            self._origin = write_policy(path, parts, overwrite)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str] | BinaryIO, seed: Seed = None, allow_code: bool = False
    ) -> Self:
        """Read a saved policy.

        Args:
            path: A file's path, or a binary buffer.
            seed: By default the policy gets a fresh random seed. A number makes its choices repeat, and "saved"
                carries on with the draws that it would have made had it never been saved.
            allow_code: Whether to run Python code that the policy names. Give it only for a file that you trust.

        Example:
            >>> policy = Policy("random", arms=["a", "b", "c"], seed=0)
            >>> policy.save("policy.cbandit")
            >>> loaded = Policy.load("policy.cbandit", seed="saved")
            >>> loaded.choose().action == policy.choose().action
            True
        """
        policy = cls.__new__(cls)
        policy._adopt(read_policy(path, allow_code), seed)
        return policy

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Policy is not pickled or copied. Use its `save` method, and `Policy.load`.")

    def _raw(self, context: Context) -> Any:
        """Return the context's values before encoding, if the agent is a user's class that wants them."""
        return raw_rows(self._definition.encoder, [context]) if self._agent.wants_raw else None

    def _encoded(self, values: pd.DataFrame) -> tuple[Floats, Any]:
        """Encode rows. Also returns their values before encoding, if the agent wants them."""
        encoder = self._definition.encoder
        return encoder.encode(values), raw_rows_of(encoder, values) if self._agent.wants_raw else None

    def _known_columns(self, names: Collection[str], *other_columns: str) -> list[str]:
        """Return `allow_new` as a list, after checking that each name is a feature or one of `other_columns`."""
        items = self._definition.items
        known = [*self.columns, *(items.encoder.columns if items else ()), *map(str, other_columns)]
        names = _as_list(names)
        for name in names:
            if fold(name) not in map(fold, known):
                raise InputError(f"--allow-new: there is no column {name!r}. {suggest(name, known)}")
        return names

    def _refuse_if_frozen(self) -> None:
        if self._definition.frozen:
            raise InputError(
                "This policy is frozen, so it cannot learn. Update the policy that it was made from."
            )

    def _require_carry(self) -> None:
        if self._spec.carry == "none":
            raise InputError(
                "This policy carries nothing from one task to the next, so it would forget all that it has learned. "
                'Make it with a carry, as in Policy({"kind": "auto", "carry": "learned"}, ...).'
            )


def policy_from(parts: PolicyParts, seed: int | None) -> Policy:
    """Make a `Policy` from an agent that has been trained elsewhere."""
    policy = Policy.__new__(Policy)
    policy._adopt(parts, seed)
    return policy


@contextmanager
def parts_of(policy: Policy) -> Iterator[PolicyParts]:
    """Yield the parts of a policy that can learn, while no other thread can use it or save it."""
    policy._refuse_if_frozen()
    with policy._lock:
        yield PolicyParts(policy._definition, policy._spec, policy._agent, policy._history)


def _as_list(given: Any) -> list[Any]:
    """Return one value, or several, as a list. A string counts as one value."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _reseed_at_random(agent: Agent) -> None:
    agent.reseed(check_seed(None))


def check_seed(seed: object) -> int:
    """Check a seed and return it as an int. None gives a fresh random seed."""
    if seed is None:
        return secrets.randbits(63)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed = {seed!r}: it should be a whole number from 0 up.")
    return int(seed)
