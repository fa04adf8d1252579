"""The settings of a table that is played as a bandit.

The loaders are imported only when used, since they need pandas, which checking a simulation should not wait for.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from cbandit.core.arrays import LARGEST
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.core.outline import Outline
from cbandit.core.settings import OneOrMore, refuse
from cbandit.core.wording import fold
from cbandit.problems.base import PlayedSpec
from cbandit.problems.data import BUNDLED_TARGETS, DataSpec
from cbandit.problems.table.order import Order
from cbandit.tables.encoding.settings import TextSettings

if TYPE_CHECKING:
    from cbandit.core.streams import Streams
    from cbandit.logs.reading.log import Log
    from cbandit.problems.base import Environment
    from cbandit.problems.table.loading import Table
    from cbandit.problems.table.long import LongTable
    from cbandit.problems.table.tasks import TableTasks

BUNDLED_BINS = 3  # the default for a bundled table's target

Payoff = Annotated[OneOrMore[Annotated[float, Field(ge=-LARGEST, le=LARGEST)]], Field(min_length=1)]


class LabelledSpec(TextSettings, DataSpec, PlayedSpec):
    """The settings of a labelled table, which tells what every arm would pay in each row."""

    target: str | None = None
    """The column whose classes, or bins, are the arms."""
    rewards: OneOrMore[str] = ()
    """In place of a target: a column for each arm, with what it pays in each row."""
    bins: int | tuple[float, ...] | None = None
    """Cut the target into this many quantile bins, or at these edges."""
    features: OneOrMore[str] = ()
    """The only columns to use as the context. By default, every column that has no other role."""

    @model_validator(mode="before")
    @classmethod
    def _bundled_target(cls, given: Any) -> Any:
        """Fill in a bundled table's target and bins, unless the config defines the arms in another way."""
        if not isinstance(given, dict) or given.get("rewards") or given.get("action"):
            return given
        target = BUNDLED_TARGETS.get(str(given.get("data")))
        if target is None or given.get("target", target) != target:
            return given
        return {"target": target, "bins": BUNDLED_BINS} | given

    @field_validator("bins", mode="wrap")
    @classmethod
    def _count_or_edges(cls, given: object, validate: ValidatorFunctionWrapHandler) -> object:
        with suppress(ValidationError):
            match bins := validate(given):
                case None:
                    return None
                case int() if bins >= 2:
                    return bins
                case (_, *_) if all(low < high for low, high in pairwise(bins)):
                    return bins
        raise ValueError("give a number of bins from 2 up, or a list of rising edges, such as [21, 49]")

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        if self.rewards and self.target is not None:
            raise refuse("rewards", "give either a target or reward columns, not both.")
        if len(self.rewards) == 1:
            raise refuse("rewards", "name one column for each arm, and at least two.")
        if self.bins is not None and self.target is None:
            raise refuse("bins", "bins cut a target, and none is given.")
        return self

    def plain(self, defaults: bool = True) -> dict[str, Any]:
        """Return the settings as a config would give them.

        A bundled table's own target and bins count as defaults, so that a sweep can change the table.
        """
        keys = super().plain(defaults)
        if defaults or self.target != BUNDLED_TARGETS.get(str(self.data)) or self.target is None:
            return keys
        del keys["target"]
        return {k: v for k, v in (keys | {"bins": self.bins}).items() if (k, v) != ("bins", BUNDLED_BINS)}

    def source(self, cache: Cache) -> Table | LongTable | Log:
        """Return the loaded data, which a policy can be trained on."""
        return self.table(cache)

    @property
    def _hidden(self) -> tuple[str, ...]:
        """The columns to leave out of the context."""
        return self.drop

    def table(self, cache: Cache) -> Table:
        """Load the data as a table with a row for each round, once for each cache."""
        from cbandit.problems.table.loading import load_table

        expected = getattr(self, "expected", ())
        key = ("table", self.model_dump(include=set(LabelledSpec.model_fields)), expected, self._hidden)
        return cache.once(
            key,
            lambda: load_table(
                self.sheet(cache),
                self.target,
                self.rewards,
                self.bins,
                self._hidden,
                self.features,
                expected,
                self.text,
                self.embedding,
            ),
        )


class TableSpec(LabelledSpec):
    """A table that is played as a bandit: it tells what every arm would pay in each round."""

    kind: Literal["table"] = "table"
    T: PositiveInt | None = None
    """The number of rounds to play. By default, all that the table has."""
    shuffle: bool = True
    """Whether each replication plays the rounds in a random order of its own. false keeps the file's order."""
    replace: bool = False
    """Whether to draw the rounds with replacement, so that T may exceed the number of rows."""
    payoffs: dict[str, dict[str, Payoff]] = Field(default_factory=dict)
    """For each class of the target, what each arm pays: a number, or a list of equally likely ones."""
    round: str | None = None
    """For a long table, with a row for each option: the column that groups the options of one round."""
    reward: str | None = None
    """For a long table: the column of what each option pays."""
    item: str | None = None
    """For a long table: the column of the options' ids, if they come back in other rounds."""
    expected: OneOrMore[str] = ()
    """The columns of expected rewards, for pseudo-regret: one in a long table, and otherwise one for each arm."""
    task: str | None = None
    """The column that groups the rounds into tasks, such as campaigns, which are played one after another."""

    @model_validator(mode="after")
    def _needs_arms(self) -> Self:
        if self.round is not None:
            for key in ("target", "rewards"):
                if getattr(self, key):
                    raise refuse(
                        key, "a long table has a row for each option. Name one column, under `reward`."
                    )
            if self.reward is None:
                raise refuse("reward", "a long table needs the column of what each option pays.")
            if len(self.expected) > 1:
                raise refuse("expected", "a long table has one column of expected rewards.")
            return self
        for key in ("reward", "item"):
            if getattr(self, key) is not None:
                raise refuse(key, "only a long table has it. Set `round`, or give --round-by.")
        if self.target is None and not self.rewards:
            raise refuse("target", "name the column of classes, or each arm's column under `rewards`.")
        return self

    def unused_keys(self) -> dict[str, str]:
        unused = super().unused_keys()
        if self.replace:
            unused["shuffle"] = "`replace` draws the rows at random."
            unused["task"] = "`replace` draws from all the rows, and so would mix the tasks."
        if self.target is None:
            unused["payoffs"] = "they are given for the classes of a `target`."
        elif self.payoffs:
            unused["expected"] = "`payoffs` gives the expected rewards."
        return unused

    @model_validator(mode="after")
    def _check_payoffs(self) -> Self:
        first = next(iter(self.payoffs.values()), {})
        for name, by_arm in self.payoffs.items():
            if not 2 <= len(by_arm) <= MAX_ARMS or by_arm.keys() != first.keys():
                raise refuse(
                    f"payoffs.{name}", f"every class must list the same arms, from 2 to {MAX_ARMS} of them."
                )
        return self

    def table(self, cache: Cache) -> Table:
        table = super().table(cache)
        if not self.payoffs:
            return table
        key = ("table", self.model_dump_json(include={*LabelledSpec.model_fields, "payoffs", "task"}))
        return cache.once(key, lambda: table.with_payoffs(self.payoffs))

    @property
    def scope(self) -> str:
        if self.replace:
            return "The intervals cover draws from this table's rows, not new data."
        if self.shuffle:
            return "The intervals cover shuffles of this table, not new data."
        return "The intervals cover only the policies' own draws, on these rows in this order, not new data."

    def long_table(self, cache: Cache) -> LongTable:
        """Load the data as a table with a row for each option, once for each cache."""
        from cbandit.problems.table.long import Roles, load_long_table

        assert self.round is not None and self.reward is not None
        roles = Roles(self.round, self.reward, self.item, *self.expected)
        key = ("table", self.model_dump(include=set(LabelledSpec.model_fields)), roles, self._hidden)
        return cache.once(
            key,
            lambda: load_long_table(
                self.sheet(cache), roles, self._hidden, self.features, self.text, self.embedding
            ),
        )

    def source(self, cache: Cache) -> Table | LongTable:
        return self.table(cache) if self.round is None else self.long_table(cache)

    @property
    def _hidden(self) -> tuple[str, ...]:
        """The columns to leave out of the context, which include the task's unless `features` lists it."""
        if self.task is None or fold(self.task) in map(fold, self.features):
            return self.drop
        return (*self.drop, self.task)

    def _tasks(self, cache: Cache) -> TableTasks | None:
        task = self.task
        if task is None:
            return None
        from cbandit.problems.table.tasks import load_tasks
        from cbandit.tables.columns import find_column

        def load() -> TableTasks:
            column = find_column(self.sheet(cache).frame, task, "environment.task")
            return load_tasks(self.sheet(cache), column, self.source(cache).frame.index, self.round)

        return cache.once(("table", "tasks", self.model_dump_json(exclude={"T", "shuffle"})), load)

    def outline(self, cache: Cache) -> Outline:
        tasks = self._tasks(cache)
        labelled = self.round is None and self.table(cache).labelled
        outline = replace(
            self._outline_without_tasks(cache), columns=self._column_uses(cache), labelled=labelled
        )
        if tasks is None:
            return outline
        if outline.rounds <= tasks.shortest:
            raise InputError(
                f"environment.T: {outline.rounds:,} rounds would end within the first task. Raise T, or leave it out."
            )
        return replace(outline, notes=(*outline.notes, tasks.note), has_tasks=True)

    def _column_uses(self, cache: Cache) -> dict[str, str]:
        from cbandit.problems.table.column_uses import column_uses

        encoders = {"a feature": self.source(cache).encoder}
        if self.round is not None:
            encoders["a feature of the options"] = self.long_table(cache).option_encoder
        roles = {
            "the target": self.target,
            "an arm's reward": self.rewards,
            "the reward": self.reward,
            "the expected reward": self.expected,
            "the round": self.round,
            "the item": self.item,
            "the task": self.task,
        }
        return column_uses(self.sheet(cache).frame.columns, roles, encoders)

    def _outline_without_tasks(self, cache: Cache) -> Outline:
        if self.round is not None:
            long = self.long_table(cache)
            rounds = len(long.contexts)
            if self.T is not None and rounds < self.T and not self.replace:
                raise InputError(
                    f"environment.T: {self.T:,} rounds, but {self.data_name} has {rounds:,}, each played once."
                )
            return long.outline(self.T or rounds)
        table = self.table(cache)
        rows = len(table.contexts)
        if self.T is not None and rows < self.T and not self.replace:
            raise InputError(
                f"environment.T: {self.T:,} rounds, but {self.data_name} has {rows:,} usable rows, "
                "each played once. Lower T, set `replace`, or set environment.kind to twin, which draws new rows."
            )
        caveats = table.caveats
        if not (self.shuffle or self.replace or self.task):
            caveats += self._check_order(table, self.T or rows)
        features = table.encoder.features
        return Outline(self.T or rows, table.arms, features, table.binary, table.notes, caveats)

    def reserving(self, test: int, cache: Cache) -> Self:
        """Hold out `test` rows. Unless T is set, all the others are played."""
        if not test:
            return self
        rows = len(self.source(cache).contexts)
        played = 1 if self.replace else self.T or 1
        if rows < played + test:
            advice = "Lower it, or environment.T." if played > 1 else "Lower it."
            raise InputError(
                f"protocol.test = {test}: test rounds are rows that were not played, and {self.data_name} has "
                f"{rows:,} in all. {advice}"
            )
        return self.but(T=self.T or rows - test)

    def _check_order(self, table: Table, rounds: int) -> tuple[str, ...]:
        from cbandit.problems.table.sorting import check_file_order

        return check_file_order(table.rewards.argmax(axis=1), table.arms, rounds, self.data_name)

    def open(self, cache: Cache, streams: Streams, raw: bool = False, test: int = 0) -> Environment:
        from cbandit.problems.base import Environment

        table = self.source(cache)
        tasks = self._tasks(cache)
        order = Order(
            self.T or len(table.contexts), self.shuffle, self.replace, tasks.codes if tasks else None, test
        )
        return Environment(table.chunks(order, streams, raw), task_starts=order.task_starts(streams))
