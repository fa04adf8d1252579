"""Defines `Policy`, which takes raw contexts and returns actions with their true probabilities."""

import math
import os
import secrets
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple, NoReturn, Self

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import PolicyBase
from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, alert, note, suggest, warn
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import Logged, Offers
from cbandit.core.progress import with_progress
from cbandit.core.wording import counted, fold, joined
from cbandit.serving.arms import Arms, given_arms, is_arm_name
from cbandit.serving.contexts import Context, as_context, available_in, read_propensity, read_reward
from cbandit.serving.costs import cost_table, costs_in_batch, costs_in_context, limited
from cbandit.serving.deciding import (
    Decisions,
    chances_of,
    decide,
    decide_one,
    decide_within_budget,
    supported,
)
from cbandit.serving.definition import Definition
from cbandit.serving.description import describe_policy, history_frame
from cbandit.serving.exploring import Explore, Explorer, read_explore
from cbandit.serving.familiarity import ContextWatch
from cbandit.serving.file import Origin, PolicyParts, read_policy, write_policy
from cbandit.serving.forking import ForkSafeLock
from cbandit.serving.freezing import frozen_copy
from cbandit.serving.history import History
from cbandit.serving.novelty import NOVEL_CONTEXTS, Novelty, with_added_columns
from cbandit.serving.options import Options, OptionSource
from cbandit.serving.texts import EmbeddingPlace, with_improved_texts
from cbandit.serving.weighing import weighed_one
from cbandit.tables.arms import net_reward, read_budget
from cbandit.tables.encoding.raw import raw_rows, raw_rows_of

# A server that decides one row at a time starts sooner without pandas, so the methods for batches import their parts.
if TYPE_CHECKING:
    import pandas as pd

    from cbandit.serving.batches import Batch
    from cbandit.serving.learning import Outcomes
    from cbandit.serving.review import Forecast

type Frame = pd.DataFrame  # an alias is evaluated lazily, so that `help` works without pandas loaded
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
        features: The only columns to use. A date or a customer's id is used only if it is listed here.
        text: Columns of free text to use, of the example or of the items.
        embedding: A sentence-embedding model for that text: its name on Hugging Face, or a folder.
        seed: Makes the choices repeat. By default they are drawn afresh.
        explore: The share of decisions that get an available arm uniformly at random, or "auto" to explore as much
            as the policy's uncertainty warrants.
        minimize: Whether a lower reward is better.
        costs: A dict from arms to their costs, in the reward's units. An arm that is left out costs nothing.
            A cost may be the name of a column that holds it in each context.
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
        features: Collection[str] = (),
        text: Collection[str] = (),
        embedding: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        explore: Explore = 0.0,
        minimize: bool = False,
        costs: Mapping[Any, float | str] | None = None,
        horizon: int | None = None,
    ) -> None:
        from cbandit.serving.cold import ColumnChoices, cold_start

        columns = ColumnChoices(_as_list(features), _as_list(text), embedding)
        parts = cold_start(
            policy,
            arms,
            example,
            check_seed(seed),
            explore,
            minimize,
            costs or {},
            horizon,
            items,
            item,
            columns,
        )
        self._adopt(parts, seed)

    def _adopt(self, parts: PolicyParts, seed: Seed) -> None:
        """Initialise the policy from its parts. `seed` is as for `load`."""
        self._spec: PolicyBase = parts.spec
        self._history: History = parts.history
        self._origin: Origin | None = parts.origin
        self._option_source = OptionSource(parts.definition, parts.agent.catalogue)
        self._serve(parts.definition, parts.agent)
        if seed != "saved":
            parts.agent.reseed(check_seed(seed))
        # A server that loads a policy and then forks must not give every worker the same draws.
        self._fork_safety = ForkSafeLock(_reseeder(self) if seed is None else None)
        self._lock = self._fork_safety.lock

    def _serve(self, definition: Definition, agent: Agent) -> None:
        """Start to serve this agent: the first one, or one that has grown."""
        self._definition = definition
        self._agent = agent
        if not definition.items:  # for items it is kept, since it remembers recent choices
            self._option_source = OptionSource(definition, agent.catalogue)
        self._watch = ContextWatch(definition.encoder)
        self._novelty = Novelty(definition, self._history)
        self._explorer = Explorer(agent, definition.exploration, self._spec.explores)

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
        """The keys that a context must hold. It may lack one that an update has added."""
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
    def history(self) -> Frame:
        """A row for its training and for each batch since: what it expected, earned and gained, and what changed."""
        with self._lock:
            return history_frame(self._history)

    @property
    def explore(self) -> Explore:
        """The share of decisions that get an available arm uniformly at random, or "auto". It can be set."""
        return self._definition.exploration

    @explore.setter
    def explore(self, share: Explore | str) -> None:
        with self._lock:
            self._definition = replace(self._definition, explore=share)
            self._explorer = replace(self._explorer, explore=read_explore(share))

    def add_arm(self, action: Any, cost: float = 0.0) -> None:
        """Add an arm, which from now on is offered with the others. If the policy has it already, nothing changes.

        Args:
            action: The new arm: a name or a number.
            cost: What it costs to give, in the reward's units.

        Example:
            >>> policy = Policy("lints", arms=["mail", "call"], seed=0)
            >>> policy.add_arm("text", cost=0.1)
            >>> policy.arms
            ['mail', 'call', 'text']
        """
        from cbandit.serving.growing import Additions, grow

        self._refuse_if_frozen()
        with self._lock:
            arms = self._with_added_arms({action: cost} if isinstance(action, Hashable) else [action])
            if len(arms.names) > len(self.arms):
                self._serve(*grow(self._definition, self._spec, self._agent, Additions.of_arms(arms)))

    def _with_added_arms(self, added: Mapping[Any, float] | Iterable[Any]) -> Arms:
        """Return the policy's arms, and then those of `added` that are new. A mapping gives their costs."""
        arms = self._definition.arms
        for action in added:
            cost = added[action] if isinstance(added, Mapping) else 0.0
            if self._definition.items:
                raise InputError("This policy's arms are items. Offer a new one in items=, or with --items.")
            if not isinstance(cost, Real) or not math.isfinite(cost):
                raise InputError(f"The cost of {action!r} is {cost!r}, which is not a finite number.")
            if not is_arm_name(action):
                raise InputError(f"{action!r} cannot be an arm. Give a name or a number.")
            arms = arms.with_new(arms.unknown([action]), float(cost))
        return arms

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

    def set_cost_limit(self, limit: float | None) -> None:
        """Limit the mean cost for each row of a batch. It is spent where each unit is expected to gain most.

        Args:
            limit: In the costs' own units. None lifts the limit.

        Example:
            >>> policy = Policy("always:mail", arms=["none", "mail"], costs={"mail": 2}, seed=0)
            >>> policy.set_cost_limit(0.5)
            >>> policy.choose_many([{"id": n} for n in range(100)])["action"].tolist().count("mail") <= 25
            True
        """
        with self._lock:
            definition = self._definition
            self._definition = replace(definition, budget=limited(definition.budget, definition.arms, limit))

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
            available: The arms to choose among. By default those that the context lists, or else all. They may
                include one that the policy has never seen.
            items: A table with a row for each item on offer, in place of the policy's own items.

        Example:
            >>> Policy("greedy", arms=[0, 1, 2], seed=0).choose(available=[2])
            Decision(action=2, propensity=1.0, scores={2: 0.0})
        """
        with self._lock:
            definition = self._definition
            explorer = self._explorer
            if definition.budget and definition.budget.binds:
                limit, remedy = definition.budget.limit_and_remedy
                raise InputError(f"The policy has {limit}. Give the whole batch to choose_many, or {remedy}.")
            context = self._read_context(context)
            x = self._watch.encode(context)
            options, offered = self._options_for_one(context, available, items)
            self._novelty.see_context(context)
            arms = options.arms

            # The quick path, which makes no arrays, is for the policy's own fixed arms, with nothing to restrict them.
            has_own_arms = items is None and arms is definition.arms and definition.support is None
            has_own_arms = has_own_arms and not arms.cost_columns
            if has_own_arms and explorer.agent.decides_by_row and not explorer.samples:
                slot, propensity, scores = decide_one(explorer, x, offered)
                actions = arms.actions if offered is None else [arms.actions[arm] for arm in offered]
                scores = scores if arms.sign > 0 else [0 - score for score in scores]
                return Decision(actions[slot], propensity, dict(zip(actions, scores, strict=False)))

            decisions, allowed = self._decide(options, self._offers_for_one(options, x, context, offered))
        actions = [arms.actions[arm] for arm in allowed.arms[0].tolist()]
        scores = arms.scores(decisions.scores[0]).tolist()
        return Decision(
            arms.actions[decisions.arms.item()],
            decisions.propensities.item(),
            dict(zip(actions, scores, strict=True)),
        )

    def predict(
        self, context: Context | None = None, available: Iterable[Any] | None = None, items: Any = None
    ) -> Frame:
        """Estimate each arm's expected reward in one context, and how uncertain that estimate is.

        Args:
            context: As for `choose`.
            available: As for `choose`.
            items: As for `choose`.

        Returns:
            A frame with a row for each arm, which is its index. `mean` is as in a decision's `scores`. `sd` is that
            estimate's standard deviation under the policy's model, without the noise of a single reward. Both are
            NaN for an arm that it has never seen, and for a policy that estimates no rewards.

        Example:
            >>> policy = Policy("linucb", arms=["mail", "call"], seed=0)
            >>> policy.update_many([{"action": "mail", "reward": 1}] * 3)
            >>> policy.predict().loc["mail"].round(2).to_dict()
            {'mean': 0.75, 'sd': 0.5}
        """
        import pandas as pd

        with self._lock:
            context = self._read_context(context)
            x = self._definition.encoder.encode_row(context)
            options, offered = self._options_for_one(context, available, items)
            offers = self._offers_for_one(options, x, context, offered)
            means, sds = self._explorer.predict(offers)
        actions = pd.Index([options.arms.actions[arm] for arm in offers.arms[0].tolist()], name="arm")
        return pd.DataFrame({"mean": options.arms.scores(means[0]), "sd": sds[0]}, actions)

    def _read_context(self, given: Any) -> Context:
        definition = self._definition
        context = as_context(given, definition)
        return with_added_columns(context, definition) if definition.added_columns else context

    def _options_for_one(
        self, context: Context, available: Any, items: Any
    ) -> tuple[Options, list[int] | None]:
        """Return a single call's options, with any new arms that it offers, and the places of those on offer."""
        options = self._option_source.to_choose(items)
        if available is None:
            available = available_in(context, self._definition, options.arms)
        if available is None:
            return options, None
        listed = options.arms.listed(available)
        if with_new := self._novelty.with_offered(listed):
            options = options.with_arms(with_new)
        return options, options.arms.offered(listed)

    def _offers_for_one(
        self, options: Options, x: Floats, context: Context, offered: list[int] | None
    ) -> Offers:
        places = options.offered(1, None if offered is None else np.array([offered]))
        return options.offers(
            x[None], self._raw(context), places, costs_in_context(context, options.arms, offered)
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
        from cbandit.serving.recommending import note_decisions, with_decisions

        with self._batch(frame, read, allow_new) as (batch, allow_new):
            options, offered = self._options_for_batch(batch, available, items, exclude, allow_new)
            cells = batch.grid.cells
            self._novelty.see_columns(name for name, column in cells.items() if column.notna().any())
            decisions = self._decide_batch(batch, options, offered, len(options.catalogue) if scores else 0)
        note_decisions(self._definition, options, decisions)
        return with_decisions(batch, options, decisions, self._option_source.has_other_features(options))

    def probabilities(self, frame: Any, available: Iterable[Any] | None = None, items: Any = None) -> Frame:
        """Work out the probability with which `choose_many` would give each arm to each row. Nothing is drawn.

        Args:
            frame: As for `choose_many`.
            available: As for `choose_many`.
            items: As for `choose_many`.

        Returns:
            A frame with a column for each arm. A row is NaN if your own class returned a bare arm.

        Example:
            >>> Policy("always:mail", arms=["mail", "call"], explore=0.2).probabilities([{"name": "Ada"}])
               mail  call
            0   0.9   0.1
        """
        import pandas as pd

        with self._batch(frame, None, ()) as (batch, _):
            options, offered = self._options_for_batch(batch, available, items, (), ())
            chances = self._chances(batch, options, offered)
        return pd.DataFrame(chances, batch.values.index, list(options.arms.actions))

    @contextmanager
    def _batch(
        self,
        frame: Any,
        read: Mapping[str, Any] | None,
        allow_new: Collection[str],
        reward: str | None = None,
    ) -> Iterator[tuple[Batch, list[str]]]:
        """Read a batch, and then hold the lock. Also yields `allow_new`, checked. Only outcomes have a `reward`."""
        from cbandit.serving.batches import read_batch, read_options

        definition = self._definition
        allowed = self._known_columns(allow_new, *filter(None, [reward]))
        batch = read_batch(
            frame, definition.encoder, read_options(read), allowed, reward is None, definition.added_columns
        )
        with self._lock:
            encoder = self._definition.encoder  # another thread may have grown it meanwhile
            yield batch if encoder is definition.encoder else batch.for_encoder(encoder), allowed

    def _options_for_batch(
        self, batch: Batch, available: Any, items: Any, exclude: Collection[Any], allow_new: Collection[str]
    ) -> tuple[Options, Ints | None]:
        """Return a batch's options, with any new arms that it offers, and the (n, width) arms that each row may get."""
        from cbandit.serving.recommending import availability_column, listed_in, offered_arms

        options = self._option_source.to_choose(items, batch.given_options, allow_new)
        if available is None:
            available = availability_column(batch, self._definition, options.arms)
        elif not isinstance(available, str):
            available = options.arms.listed(available)
        if not self._definition.items and (
            with_new := self._novelty.with_offered(listed_in(batch, options.arms, available))
        ):
            options = options.with_arms(with_new)
        return options, offered_arms(batch, self._definition, options, available, _as_list(exclude))

    def _chunks(self, batch: Batch, options: Options, offered: Ints | None) -> Iterator[tuple[slice, Offers]]:
        """Encode a batch in chunks, and yield each one's rows and offers."""
        encoder = self._definition.encoder
        chunks = options.chunks(len(batch), len(encoder.features), offered)
        costs = costs_in_batch(batch, options.arms, offered)
        for rows in with_progress(chunks, "Rows decided", len(batch)) if encoder.texts else chunks:
            encoded = self._encoded(batch.values.iloc[rows])
            row_costs = None if costs is None else costs[rows]
            yield rows, options.offers(*encoded, None if offered is None else offered[rows], row_costs)

    def _allowed_and_available(
        self, batch: Batch, options: Options, offered: Ints | None
    ) -> Iterator[tuple[Offers, Offers]]:
        for _, available in self._chunks(batch, options, offered):
            yield supported(self._definition.support, options, available), available

    def _chances(self, batch: Batch, options: Options, offered: Ints | None) -> Floats:
        """Return the (n, K) probabilities of the arms, and leave the generators as they were."""
        n, n_arms = len(batch), len(options.catalogue)
        refuse_beyond_memory(
            48.0 * n * n_arms, f"Probabilities for {n:,} rows and {n_arms:,} arms", "Use fewer rows."
        )
        if not n:
            return np.zeros((0, n_arms))
        states = self._agent.generator_states()
        chunks = self._allowed_and_available(batch, options, offered)
        budget = options.budget(self._definition)
        chances = chances_of(self._explorer, budget, chunks, cost_table(batch, options.arms, offered, budget))
        self._agent.set_generators(states)
        return np.where(chances.are_exact[:, None], chances.probabilities, np.nan)

    def _decide_batch(self, batch: Batch, options: Options, offered: Ints | None, n_scores: int) -> Decisions:
        """Decide a batch in chunks. `n_scores` is the number of arms if their scores are wanted, and otherwise 0."""
        n = len(batch)
        refuse_beyond_memory(
            24.0 * n * n_scores, f"Scores for {n:,} rows and {n_scores:,} arms", "Leave them out."
        )
        budget = options.budget(self._definition)
        if budget and budget.binds and n:
            chunks = self._allowed_and_available(batch, options, offered)
            costs = cost_table(batch, options.arms, offered, budget)
            decisions = decide_within_budget(self._explorer, budget, chunks, costs)
            return decisions._replace(scores=options.arms.scores(decisions.scores[:, :n_scores]))
        decisions = Decisions(np.zeros(n, np.int64), np.zeros(n), np.zeros((n, n_scores)))
        for rows, available in self._chunks(batch, options, offered):
            in_chunk, allowed = self._decide(options, available)
            decisions.arms[rows] = in_chunk.arms
            decisions.propensities[rows] = in_chunk.propensities
            if n_scores:
                decisions.scores[rows] = options.arms.scores(allowed.by_arm(in_chunk.scores, np.nan))
        return decisions

    def _decide(self, options: Options, available: Offers) -> tuple[Decisions, Offers]:
        """Choose an arm for each row. Also returns the arms that the training log supports in each row."""
        allowed = supported(self._definition.support, options, available)
        decisions = decide(self._explorer, allowed, available)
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
        *,
        outcomes: Mapping[str, Any] | None = None,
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
            outcomes: The value of each other outcome that had a weight in training, by its column's name.

        Example:
            >>> policy = Policy("greedy", arms=["mail", "call"], seed=0)
            >>> policy.update(None, "mail", 0.0, propensity=0.5)
            >>> policy.update(None, "call", 1.0, propensity=0.5)
            >>> policy.rounds, policy.choose().action
            (2, 'call')
        """
        self._refuse_if_frozen()
        history = self._history
        reward = read_reward(reward)
        chance = read_propensity(propensity)
        weights = self._definition.outcome_weights
        others_add = weighed_one(weights, outcomes) if weights else 0.0
        if not history.lowest <= reward <= history.highest:
            low, high = history.usual_rewards()
            if not low <= reward <= high:
                warn(
                    f"In an update, {history.describe_outlier(reward)}. One such value can outweigh all the rest."
                )

        with self._lock:
            context = self._read_context(context)
            x = self._watch.encode(context)
            options = None if items is None else self._option_source.to_choose(items)
            if available is None:
                available = available_in(context, self._definition, options.arms if options else None)
            if (
                options is None
                and not self._definition.items
                and (available is not None or history.offered_arms)
            ):
                available = self._take_up_arm(action, available, reward)
            options = options or self._option_source.to_learn([action], available is not None, x)
            arms = options.arms
            arm = arms.place(action)
            costs = costs_in_context(context, arms, [arm]) if arms.cost_columns else None
            net = _net_reward(reward + others_add, arms, arm, 0.0 if costs is None else costs.item(0, arm))
            agent = self._agent
            if available is None and items is None and costs is None and agent.learns_by_row:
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
                agent.update(options.logged(x[None], self._raw(context), offered, *outcome, costs))
                agent.refit(only_if_stale=True)
            history.add_rewards(reward, reward, 1)
            self._novelty.keep_if_novel(context, reward)
            if len(self._novelty.outcomes) >= NOVEL_CONTEXTS:
                self._take_up_features()
            self._improve_texts()

    def _improve_texts(self) -> None:
        """Refit the encoding of any text that is still learning, if enough new texts have come."""
        if (definition := with_improved_texts(self._definition)) is not self._definition:
            self._definition = definition
            self._watch = ContextWatch(definition.encoder)
            self._option_source.encoding = definition.items

    def _take_up_arm(self, action: Any, available: Any, reward: float) -> list[Any] | None:
        """Add a single outcome's action to the arms, if it is a new one that was offered.

        Returns the arms that were available, without any other new ones.
        """
        own = self._definition.arms
        offered_arms = self._history.offered_arms
        listed = [] if available is None else own.listed(available)
        unknown = own.unknown(listed, offered_arms)
        if given := given_arms(own, [action], [*(offered_arms if available is None else ()), *unknown]):
            _net_reward(reward, own.with_new(given), -1)  # a bad reward is refused before anything changes
            self.add_arm(*given)
            note(f"New to the policy: the arm {given[0]}.")
            unknown = self._definition.arms.unknown(unknown, offered_arms)
        return None if available is None else [arm for arm in listed if arm not in unknown]

    def _take_up_features(self) -> None:
        """Grow by the new levels and columns of the contexts that single updates have brought."""
        from cbandit.serving.stacking import contexts_as_frame

        contexts, rewards = self._novelty.take_outcomes()
        frame = contexts_as_frame(contexts)
        # A caller who replays a log may give whole rows as contexts, with their rewards in them.
        roles = [str(name) for name, column in frame.items() if column.tolist() == rewards]
        with self._batch(frame, None, self.columns) as (batch, _):
            self._grow(batch, self._definition.arms, [], [], roles)

    def _grow(
        self, batch: Batch, arms: Arms, named: list[str], seen: list[str], roles: list[str]
    ) -> list[str]:
        """Grow to these arms, and by the batch's new levels and columns. Returns the names of what was added."""
        from cbandit.serving.growing import Additions, columns_to_add, grow_for_batch

        columns = columns_to_add(batch, self._definition, named, [*self._history.seen_columns, *seen], roles)
        additions = Additions(arms, {}, columns)
        definition, agent, added = grow_for_batch(
            self._definition, self._spec, self._agent, batch, additions, insist=bool(named)
        )
        if added:
            self._serve(definition, agent)
            was_unasked = len(columns.columns) > len(named)
            (alert if was_unasked else note)(f"New to the policy: {joined(added)}.")
        return added

    def update_many(
        self,
        frame: Any,
        *,
        action: str | None = None,
        reward: str = "reward",
        propensity: str | None = None,
        weight: str | None = None,
        time: str | None = None,
        task: str | None = None,
        available: Iterable[Any] | None = None,
        items: Any = None,
        again: bool = False,
        outcomes_included: bool = False,
        add_arms: Mapping[Any, float] | Iterable[Any] = (),
        add_columns: Iterable[str] = (),
        seen_columns: Iterable[str] = (),
        allow_new: Collection[str] = (),
        read: Mapping[str, Any] | None = None,
    ) -> None:
        """Learn each row's outcome in order, as `cbandit update` does. If any row is bad, none is learned.

        If the rows begin with a batch of 20 or more that the policy has already learned, that batch is skipped with
        a warning. So a log that keeps growing can be given whole each time.

        The policy takes up new levels, any new arm that was offered in `available`, and any new column that it saw
        when choosing. How it did on these rows is added to `history`.

        Args:
            frame: A table or a file, as for `choose_many`.
            action: The column of actions. By default, the one that `choose_many` added last.
            reward: The column of rewards, in their own units and sign.
            propensity: The column of the actions' probabilities. By default, the one that `choose_many` added last.
            weight: A column that says how many identical rows each stands for. By default, the one from training.
            time: A column that says when each decision was made, for `uplift` to forget by. By default, the one from
                training. Without it, the rows count as later than all before.
            task: A column that groups the rows into finished campaigns, for a policy with a `carry`. Each is
                learned as a task of its own, and the policy is left at the start of the next.
            available: The arms that were on offer, as for `choose_many`.
            items: The items that were on offer, as for `choose_many`.
            again: Whether to learn rows even if the policy has learned them before.
            outcomes_included: Whether the rewards already count the other outcomes that had weights in training. If
                not, the rows need those columns.
            add_arms: New arms, or a dict from new arms to their costs.
            add_columns: New columns to use from now on. They must have been known before each action was chosen.
            seen_columns: Columns that another copy of the policy saw when it chose. They are added if they can be.
            allow_new: Columns, the reward's too, to accept without a warning however unfamiliar their values are.
            read: How a file was saved: any keys of `environment.read`.

        Example:
            >>> policy = Policy("greedy", arms=["a", "b"], seed=0)
            >>> counts = [{"action": "a", "reward": 0, "visits": 90}, {"action": "b", "reward": 1, "visits": 10}]
            >>> policy.update_many(counts, weight="visits")
            >>> policy.rounds, policy.choose().action
            (100, 'b')
        """
        from cbandit.serving import review
        from cbandit.serving.learning import NewRows, OutcomeColumns, read_outcomes, read_tasks

        self._refuse_if_frozen()
        if task is not None:
            self._require_carry()
        columns = OutcomeColumns(action, reward, propensity, weight, time, outcomes_included)
        if available is not None and not isinstance(available, str):
            available = _as_list(available)
        with self._batch(frame, read, allow_new, str(reward)) as (batch, allow_new):
            definition = self._definition
            options = (
                None
                if items is None
                else self._option_source.to_choose(items, batch.given_options, allow_new)
            )
            tasks = None if task is None else read_tasks(batch, task)
            arms = self._with_added_arms(add_arms if isinstance(add_arms, Mapping) else _as_list(add_arms))
            source = self._option_source
            outcomes = read_outcomes(
                batch, columns, available, options, definition, source, arms, self._history.offered_arms
            )
            new_rows = NewRows(outcomes, definition, self._history, again)
            new_rows.warn_of_outliers(allow_new)
            rows = new_rows.expanded_by_weight()
            self._improve_texts()
            rounds = self.rounds
            reviewed = rows[:: len(rows) // review.MOST_ROWS + 1]
            before = self._forecast(outcomes, reviewed)

            roles = [*outcomes.roles, *filter(None, [task])]
            new_batch = batch.take(new_rows.rows) if len(rows) else batch
            added = self._grow(
                new_batch, outcomes.arms_learned, _as_list(add_columns), _as_list(seen_columns), roles
            )
            if added:
                outcomes = replace(outcomes, batch=batch.for_encoder(self._definition.encoder))
            if not definition.items and outcomes.options.arms is not self._definition.arms:
                outcomes = outcomes.with_own_arms(self._option_source.to_choose(None))
            self._learn(outcomes, rows, tasks)
            note(f"{self.name} learned from {counted(len(rows), 'row')}, which makes {self.rounds:,} in all.")
            if before and (after := self._forecast(outcomes, reviewed)):
                found = review.review(
                    before, after, rounds, self._agent.kept_share, definition.arms.sign, self._history
                )
                new_rows.record(found, added)
                review.tell(found)

    def _learn(self, outcomes: Outcomes, rows: Ints, tasks: Ints | None) -> None:
        """Teach the agent these rows of the outcomes in order or, if they have `tasks`, one task after another."""
        agent = self._agent
        if tasks is None:
            for logged in self._logged(outcomes, rows):
                agent.update(logged)
        elif len(rows):
            rows = rows[tasks[rows].argsort(kind="stable")]
            for task_rows in np.split(rows, np.flatnonzero(np.diff(tasks[rows])) + 1):
                agent.next_task()
                for logged in self._logged(outcomes, task_rows):
                    agent.update(logged)
            agent.next_task()
        agent.refit()

    def _logged(self, outcomes: Outcomes, rows: Ints) -> Iterator[Logged]:
        """Encode these rows of the outcomes in chunks, and yield each as an agent learns it."""
        n_features = len(self._definition.encoder.features)
        for chunk in outcomes.options.chunks(len(rows), n_features, outcomes.offered):
            yield outcomes.logged(rows[chunk], *self._encoded(outcomes.batch.values.iloc[rows[chunk]]))

    def _forecast(self, outcomes: Outcomes, rows: Ints) -> Forecast | None:
        """Return what the policy now expects of these rows, or None if there are none."""
        from cbandit.serving.review import Forecast

        parts = [
            Forecast.of(logged, self._explorer.predict(logged.offers, sd=False)[0])
            for logged in self._logged(outcomes, rows)
        ]
        return Forecast.joined(parts) if parts else None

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
        self,
        path: str | os.PathLike[str] | BinaryIO,
        *,
        frozen: bool = False,
        overwrite: bool = False,
        keep_previous: bool = False,
    ) -> None:
        """Write the policy as one file, which replaces any file of that name only once it is complete.

        Args:
            path: A file's path, or a binary buffer.
            frozen: Write a copy for servers, which holds no training rows and cannot learn.
            overwrite: Replace the file that this policy came from even if another process has saved there
                since. By default that is refused, because it would lose what the other has learned.
            keep_previous: Keep the file that is replaced, as shop.previous.cbandit for shop.cbandit.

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
            self._origin = write_policy(path, parts, overwrite, keep_previous)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] | BinaryIO,
        seed: Seed = None,
        allow_code: bool = False,
        embedding: EmbeddingPlace = None,
    ) -> Self:
        """Read a saved policy.

        Args:
            path: A file's path, or a binary buffer.
            seed: By default the policy gets a fresh random seed. A number makes its choices repeat, and "saved"
                carries on with the draws that it would have made had it never been saved.
            allow_code: Whether to run Python code that the policy names. Give it only for a file that you trust.
            embedding: Where its sentence-embedding model is, if not where it was: a folder, or a name on Hugging Face
                to download. Nothing is downloaded without this. False puts off looking until a text is met.

        Example:
            >>> policy = Policy("random", arms=["a", "b", "c"], seed=0)
            >>> policy.save("policy.cbandit")
            >>> loaded = Policy.load("policy.cbandit", seed="saved")
            >>> loaded.choose().action == policy.choose().action
            True
        """
        policy = cls.__new__(cls)
        policy._adopt(read_policy(path, allow_code, embedding), seed)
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


def _net_reward(reward: float, arms: Arms, arm: int, row_cost: float = 0.0) -> float:
    """Return what an agent learns from one reward, or raise InputError if its model cannot take that."""
    net = net_reward(reward, arms.sign, arms.cost_weight * (arms.costs[arm] + row_cost))
    if arms.needs_binary and net not in (0, 1):
        raise InputError(f"The reward is {reward:g}, and {arms.needs_binary} needs 0 or 1.")
    return net


def _as_list(given: Any) -> list[Any]:
    """Return one value, or several, as a list. A string counts as one value."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _reseeder(policy: Policy) -> Callable[[], None]:
    """Return a function that gives the policy a fresh seed, and that does not keep the policy alive."""
    reference = weakref.ref(policy)

    def reseed() -> None:
        if (alive := reference()) is not None:
            alive._agent.reseed(check_seed(None))

    return reseed


def check_seed(seed: object) -> int:
    """Check a seed and return it as an int. None gives a fresh random seed."""
    if seed is None:
        return secrets.randbits(63)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed = {seed!r}: it should be a whole number from 0 up.")
    return int(seed)
