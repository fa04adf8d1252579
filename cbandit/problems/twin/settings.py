"""The settings of a twin, and cached access to its fit and its fidelity."""

import json
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from cbandit.core.cache import Cache
from cbandit.core.features import Layout
from cbandit.core.named_files import content_key
from cbandit.core.offers import Catalogue
from cbandit.core.outline import Outline
from cbandit.core.settings import refuse
from cbandit.problems.data import DataSpec
from cbandit.problems.log import LogSpec
from cbandit.problems.simulator.change import ChangeSpec
from cbandit.problems.table.settings import LabelledSpec, TableSpec
from cbandit.tables.encoding.raw import decoded_rows

if TYPE_CHECKING:
    from cbandit.core.streams import Streams
    from cbandit.logs.reading.log import Log
    from cbandit.problems.base import Environment
    from cbandit.problems.table.loading import Table
    from cbandit.problems.twin.fitting import Twin

# The keys that apply only to a twin of a table, and only to a twin of a log.
TABLE_KEYS = ("target", "rewards", "bins")
LOG_KEYS = ("action", "reward", "propensity", "minimize")


class TwinSpec(ChangeSpec, LabelledSpec):
    """A twin: a simulator that is fitted to a labelled table or to a log."""

    kind: Literal["twin"] = "twin"
    action: str | None = None
    """A log's column of actions. Without it, the data is read as a labelled table."""
    reward: str | None = None
    """A log's column of rewards."""
    propensity: str | None = None
    """A log's column of propensities. Without it, they are estimated."""
    minimize: bool = False
    """Whether a lower reward in the log is better."""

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

    def as_log(self) -> LogSpec:
        return LogSpec(
            **{
                key: getattr(self, key)
                for key in (*DataSpec.model_fields, *LOG_KEYS, "features", "text", "embedding")
            }
        )

    def source(self, cache: Cache) -> Table | Log:
        return self.table(cache) if self.action is None else self.as_log().log(cache)

    def _key(self, cache: Cache) -> str:
        """Return the name of the fit. Specs that differ only in T or in change over time share one."""
        unchanging = self.but(**{key: field.default for key, field in ChangeSpec.model_fields.items()})
        # The key is cached because it hashes the files, which a worker may not have.
        return cache.once(("twin key", unchanging.plain()), lambda: f"twin-{content_key(unchanging, cache)}")

    def twin(self, cache: Cache) -> Twin:
        """Fit the twin, once for each cache. It holds rows of the data, so it is never saved: the seed repeats it."""
        return cache.once(self._key(cache), lambda: self._fit(cache))

    def fidelity(self, cache: Cache) -> dict[str, Any]:
        """Return the twin's fidelity, which is all that a run's folder keeps of it.

        If the cache already has that file, the twin is not fitted, so the outline of a finished run needs no fit.
        """
        path = f"{self._key(cache)}/fidelity.json"
        if path not in cache.files:
            cache.files[path] = json.dumps(self.twin(cache).fidelity, allow_nan=False).encode()
        return dict(json.loads(cache.files[path]))

    def _fit(self, cache: Cache) -> Twin:
        from cbandit.core.streams import Streams
        from cbandit.problems.twin.fitting import fit_twin

        return fit_twin(self._one_hot_source(cache), Streams(cache.seed, 0))

    def _one_hot_source(self, cache: Cache) -> Table | Log:
        """Return the data with flags in place of codes, which the twin's models would take for numbers."""
        source = self.source(cache)
        if not source.encoder.layout.coded:
            return source
        encoder = source.encoder.one_hot()
        return replace(source, encoder=encoder, contexts=encoder.encode(source.frame))

    @property
    def scope(self) -> str:
        return "The intervals cover draws from the twin, not how far the twin is from the real data."

    def outline(self, cache: Cache) -> Outline:
        from cbandit.problems.twin.fidelity import caveats, sentences

        if self.action is None:
            table = TableSpec.model_construct(
                **{key: getattr(self, key) for key in LabelledSpec.model_fields}
            )
            outline = table.outline(cache)
        else:
            outline = self.as_log().outline(cache)
        outline = replace(outline, features=Layout.of(outline.features).one_hot_names)
        fidelity = self.fidelity(cache)
        notes = outline.notes + sentences(fidelity)
        return replace(outline, rounds=self.T, notes=notes, caveats=outline.caveats + caveats(fidelity))

    def open(self, cache: Cache, streams: Streams, raw: bool = False, test: int = 0) -> Environment:
        from cbandit.problems.base import Environment
        from cbandit.problems.simulator.rounds import Simulator

        twin = self.twin(cache)
        mixture = twin.mixture
        rewards = twin.rewards
        simulator = Simulator(mixture, mixture.contexts, rewards.surface, rewards.noise, self.change())
        source = self.source(cache)
        decode = partial(decoded_rows, source.encoder.one_hot()) if raw else None
        return Environment(simulator.chunks(self.T, streams, Catalogue(source.arms), decode, test))
