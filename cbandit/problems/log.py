"""The settings of a log as an environment, and cached access to its rows, its support and its leaks."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from cbandit.core.cache import Cache
from cbandit.core.outline import ItemsOutline, Outline
from cbandit.core.settings import DataFile, beside_config
from cbandit.logs.reading.settings import LogSettings
from cbandit.problems.data import DataSpec
from cbandit.problems.sources import Source, read_sources, source_names, validate_sources

if TYPE_CHECKING:
    from cbandit.logs.leaks import Leak
    from cbandit.logs.reading.log import Log
    from cbandit.logs.support import Support
    from cbandit.tables.reading.sheet import Sheet


class LogSpec(LogSettings, DataSpec):
    """A log of past decisions, on which policies are evaluated."""

    kind: Literal["log"] = "log"
    items: Source | None = None
    """A file with a row of features for each arm. Its rows are matched to the arms by the action's column."""
    candidates: dict[str, str | DataFile | dict[str, str]] = Field(default_factory=dict)  # type: ignore[assignment]
    """Your own policies, by name: a column of actions, a saved policy, or a column of probabilities per arm."""
    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """The number of folds: each is scored by a policy trained on the others. By default 5, or 3 from 20,000 rows."""

    @field_validator("items", mode="wrap")
    @classmethod
    def _one_source(cls, given: object, _: object, info: ValidationInfo) -> object:
        if isinstance(given, list | tuple):
            raise ValueError("give one file or data frame")
        return None if given is None else validate_sources(given, info)

    @field_validator("candidates", mode="before")
    @classmethod
    def _columns_or_saved_policies(cls, given: object, info: ValidationInfo) -> object:
        """Make a path of each candidate that names a saved policy's file, and not a column."""
        if not isinstance(given, dict) or not given:
            return given
        from cbandit.serving.file import is_policy_file

        def read(candidate: object) -> object:
            if hasattr(candidate, "choose_many"):
                raise ValueError("save the policy, and give its file")
            if not isinstance(candidate, str | PathLike):
                return candidate
            path = Path(candidate)
            is_file = not isinstance(candidate, str) or path.suffix == ".cbandit"
            return path if is_file or is_policy_file(beside_config(path, info)) else candidate

        return {name: read(candidate) for name, candidate in given.items()}

    def sheet(self, cache: Cache) -> Sheet:
        """Read all the data, once for each cache. A column with no role may be absent from some of its files."""
        if len(self.sources) == 1:
            return super().sheet(cache)
        from cbandit.problems.log_files import aligned

        roles = (self.action, self.reward, self.propensity, self.weight, self.group, self.time)
        required = [name for name in roles if isinstance(name, str)]
        align = partial(aligned, required=required, action=self.action, available=self.available)
        key = ("sheet", self.model_dump(include={"data", "read", "available"}), required)
        return cache.once(key, lambda: read_sources(self.sources, self.read.build(), (), cache, align))

    def n_folds(self, rows: int) -> int:
        """Return the number of folds for a log of this many rows.

        Two thirds of a long log train a policy about as well as four fifths do, in half the time.
        """
        return self.folds or (5 if rows < 20_000 else 3)

    def log(self, cache: Cache) -> Log:
        """Read and check the log, once for each cache."""
        from cbandit.logs.reading.loading import load_log

        def load() -> Log:
            sheet = self.sheet(cache)
            items = self._items_sheet(cache)
            saved = {name: path for name, path in self.candidates.items() if isinstance(path, Path)}
            columns = {name: each for name, each in self.candidates.items() if name not in saved}
            log = load_log(sheet, self.but(candidates=columns), self.drop, items)
            if not saved:
                return log
            from cbandit.problems.saved_candidates import with_saved_candidates

            return with_saved_candidates(log, saved, sheet, items, source_names(self.sources))

        return cache.once(("log", self.model_dump(exclude={"folds"})), load)

    def _items_sheet(self, cache: Cache) -> Sheet | None:
        if self.items is None:
            return None
        return read_sources([self.items], self.read.build().for_another_file(), (), cache)

    def support(self, cache: Cache) -> Support:
        """Return the contexts in which each arm is supported, as far as the features alone can tell."""
        from cbandit.logs.regions import Assignments
        from cbandit.logs.support import Support

        log = self.log(cache)
        if log.on_offer.by_slot:  # each item has too few rows to show where it was never given
            return Support.anywhere(log.tried, len(log.encoder.features))

        def find() -> Support:
            available = log.on_offer.available
            assignments = Assignments(log.actions, log.tried, log.draws, log.propensities, available)
            return assignments.support(log.contexts, log.encoder.layout.coded)

        return cache.once(("support", self.model_dump(exclude={"folds"})), find)

    def leaks(self, cache: Cache) -> list[Leak]:
        """Return the features that almost determine the action or the reward."""
        from cbandit.learn.blocks import with_blocks_as_levels
        from cbandit.learn.nuisance.folds import expand_counts
        from cbandit.logs.leaks import find_leaks

        def find() -> list[Leak]:
            log = self.log(cache)
            rows = slice(None) if log.counts is None else expand_counts(log.counts)
            propensities = None if log.propensities is None else log.propensities[rows]
            is_clustered = log.arms_within_groups == "together"
            groups = log.groups[rows] if log.groups is not None and is_clustered else None
            frame = with_blocks_as_levels(
                log.frame, log.encoder.layout, log.contexts, log.outcomes, log.groups
            )
            frame = log.encoder.with_durations_as_numbers(frame)
            return find_leaks(
                frame.iloc[rows], log.actions[rows], log.arms, log.outcomes[rows], propensities, groups
            )

        return cache.once(("leaks", self.model_dump(exclude={"folds"})), find)

    def outline(self, cache: Cache) -> Outline:
        from cbandit.learn.nuisance.folds import expand_counts

        log = self.log(cache)
        notes = (*log.notes, *(leak.note for leak in self.leaks(cache)))
        rounds = len(log.actions if log.counts is None else expand_counts(log.counts))
        catalogue = log.on_offer.catalogue
        items = None
        if catalogue.items:
            items = ItemsOutline(catalogue.ids, catalogue.feature_names, log.on_offer.width)
        arms = items.tallied if items else log.arms
        return Outline(rounds, arms, log.encoder.features, log.binary, notes, items=items)
