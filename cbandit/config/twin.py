"""The twin: a simulator that is fitted to a labelled table or to a log."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from cbandit.config.environment import Outline
from cbandit.config.log import LogSpec
from cbandit.config.named_files import content_key
from cbandit.config.shelf import Shelf
from cbandit.config.spec import refuse
from cbandit.config.table import DataSpec, LabelledSpec, TableSpec
from cbandit.problems.simulator.change import ChangeSpec

if TYPE_CHECKING:
    from cbandit.environments.base import Environment
    from cbandit.environments.log import Log
    from cbandit.environments.table import Table
    from cbandit.environments.twin.fitting import Twin
    from cbandit.streams import Streams

TABLE_KEYS = ("target", "rewards", "bins")
LOG_KEYS = ("action", "reward", "propensity", "minimize")


class TwinSpec(ChangeSpec, LabelledSpec):
    kind: Literal["twin"] = "twin"
    action: str | None = None
    """A log's column of actions. Left out, the data is a labelled table."""
    reward: str | None = None
    """A log's column of rewards."""
    propensity: str | None = None
    """A log's column of propensities, to keep out of the context."""
    minimize: bool = False
    """A lower reward in the log is better."""

    @model_validator(mode="after")
    def _needs_arms(self) -> Self:
        if self.action is not None and self.reward is None:
            raise refuse("reward", "name the log's column of rewards.")
        if self.action is None and self.target is None and not self.rewards:
            raise refuse("target", "name a table's column of classes, or a log's `action` and `reward`.")
        return self

    def unused_keys(self) -> dict[str, str]:
        if self.action is None:
            return dict.fromkeys(LOG_KEYS, "this key is for a log, so name its `action` column too.")
        return dict.fromkeys(TABLE_KEYS, "this key is for a labelled table, and `action` is for a log.")

    def _log(self) -> LogSpec:
        return LogSpec(**{key: getattr(self, key) for key in (*DataSpec.model_fields, *LOG_KEYS, "features")})

    def source(self, shelf: Shelf) -> "Table | Log":
        return self.table(shelf) if self.action is None else self._log().log(shelf)

    def _key(self, shelf: Shelf) -> str:
        """Specs that differ only in T or in change over time share a twin."""
        unchanging = self.but(**{key: field.default for key, field in ChangeSpec.model_fields.items()})
        # Through the shelf, as a worker may not have the files.
        return shelf.once(("twin key", unchanging.plain()), lambda: f"twin-{content_key(unchanging, shelf)}")

    def twin(self, shelf: Shelf) -> "Twin":
        """It holds rows of the data, so it is never saved. The seed gives the same one again."""
        return shelf.once(self._key(shelf), lambda: self._fit(shelf))

    def fidelity(self, shelf: Shelf) -> dict[str, Any]:
        """All that a run's folder keeps of the twin. With that on the shelf, an outline needs no fit."""
        path = f"{self._key(shelf)}/fidelity.json"
        if path not in shelf.files:
            shelf.files[path] = json.dumps(self.twin(shelf).fidelity, allow_nan=False).encode()
        return dict(json.loads(shelf.files[path]))

    def _fit(self, shelf: Shelf) -> "Twin":
        from cbandit.environments.twin.fitting import fit_twin
        from cbandit.streams import Streams

        return fit_twin(self.source(shelf), Streams(shelf.seed, 0))

    @property
    def scope(self) -> str:
        return "The intervals cover draws from the twin, not how far the twin is from the real data."

    def outline(self, shelf: Shelf) -> Outline:
        from cbandit.environments.twin.fidelity import sentences

        if self.action is None:
            table = TableSpec.model_construct(
                **{key: getattr(self, key) for key in LabelledSpec.model_fields}
            )
            source = table.outline(shelf)
        else:
            source = self._log().outline(shelf)
        return replace(source, rounds=self.T, notes=source.notes + sentences(self.fidelity(shelf)))

    def open(self, shelf: Shelf, streams: "Streams") -> "Environment":
        from cbandit.environments.base import Environment
        from cbandit.problems.simulator.rounds import Simulator

        mixture, rewards = self.twin(shelf).mixture, self.twin(shelf).rewards
        simulator = Simulator(mixture, mixture.contexts, rewards.surface, rewards.noise, self.change())
        return Environment(simulator.chunks(self.T, streams))
