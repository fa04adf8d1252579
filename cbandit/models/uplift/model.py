"""A model that keeps its rows, and is fitted to all of them at once."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from cbandit.core.arrays import Floats
from cbandit.core.offers import Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import Plain, plain, rebuilt, require
from cbandit.models.base import Model, Setup
from cbandit.models.uplift.rows import Rows

REFIT_GROWTH = 0.1
FEWEST_NEW_ROWS = 20


class Fit(Protocol):
    """What a learner makes of some rows. It holds only arrays, and predicts without the rows."""

    def predict(self, contexts: Floats) -> Floats:
        """(n, K): each arm's expected reward."""

    def check(self, n_features: int, n_arms: int) -> None:
        """Raise ValueError unless the arrays suit each other and these sizes."""


Learner = Callable[[Rows, np.random.Generator], Fit]


class Kept(NamedTuple):
    rows: Plain
    waiting: int  # the latest rows, which the fit has not seen
    seed: int
    fit: Plain


class BatchModel(Model):
    """`update` only keeps its rows. The next `refit` learns from them."""

    def __init__(
        self, setup: Setup, learn: Callable[[Any, np.random.Generator], Any], kind: type, seed: int
    ) -> None:
        """`kind` is the type of what `learn` returns."""
        super().__init__(setup.catalogue)
        self._learn, self._kind, self._seed = learn, kind, seed
        self._sizes = setup.n_features, setup.n_arms
        self._parts: list[Any] = [Rows.none(*self._sizes)]
        self._n_fitted = self._waiting = 0
        self.fitted: Any = None

    def _rows_of(self, logged: Logged) -> Any:
        return Rows.of(logged)

    def _expected(self, offers: Offers) -> Floats:
        return np.ascontiguousarray(offers.by_slot(self.fitted.predict(offers.contexts)))

    def fit(self, logged: Logged) -> None:
        self._parts, self._waiting = [self._rows_of(logged)], len(logged)
        self.refit()

    def update(self, logged: Logged) -> None:
        self._parts.append(self._rows_of(logged).take(np.arange(len(logged))))  # a copy, safe from the caller
        self._waiting += len(logged)

    @property
    def stale(self) -> bool:
        """Whether enough rows are waiting to be worth a refit. Refits then cost a constant time for each row."""
        return self._waiting >= max(REFIT_GROWTH * self._n_fitted, FEWEST_NEW_ROWS)

    def refit(self) -> None:
        if self._waiting:
            rows = self._rows()
            with threadpool_limits(1):  # so that a fit is the same on any number of cores
                self.fitted = self._learn(rows, np.random.default_rng(self._seed))
            self._n_fitted, self._waiting = rows.size, 0

    def _rows(self) -> Any:
        if len(self._parts) > 1:
            self._parts = [self._parts[0]._make(map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        nothing = np.zeros((len(offers), offers.width))
        return Prediction(nothing if self.fitted is None else self._expected(offers), nothing)

    def saved(self) -> Plain:
        return plain(Kept(self._rows(), self._waiting, self._seed, self.fitted))

    def restore(self, saved: Plain) -> None:
        kept: Kept = rebuilt(Kept, saved)
        kept = kept._replace(
            rows=rebuilt(type(self._parts[0]), kept.rows), fit=rebuilt(self._kind | None, kept.fit)
        )
        self.check_state(kept)
        self._parts, self._waiting, self._seed, self.fitted = [kept.rows], kept.waiting, kept.seed, kept.fit
        self._n_fitted = kept.rows.size - kept.waiting

    def check_state(self, state: Any) -> None:
        state.rows.check(*self._sizes)
        require(0 <= state.waiting <= state.rows.size and state.seed >= 0)
        if state.fit is not None:
            state.fit.check(*self._sizes)
