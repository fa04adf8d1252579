"""Uses any scikit-learn estimator as a model: an ensemble for each arm, whose spread gives the uncertainty."""

import importlib
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError, RunError, suggest
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.state import Shape
from cbandit.models.base import Model, Setup
from cbandit.models.refitting import ForgettingSpec

_FORESTS = ("RandomForestRegressor", "RandomForestClassifier", "ExtraTreesRegressor", "ExtraTreesClassifier")
_FEWEST_ROWS = 5  # below this an arm is predicted by its average
_ENOUGH_ROWS = 100  # below this an estimator may reject its data, as k neighbours does with fewer than k rows
_TRIAL_ROWS = 300  # rejected rows are repeated up to this number, to see whether they were only too few


class SklearnSpec(ForgettingSpec):
    """A scikit-learn regressor, or a classifier where rewards are 0 or 1, for each arm."""

    kind: Literal["sklearn"] = "sklearn"
    estimator: str = "ExtraTreesRegressor"
    """The name of a scikit-learn class, or a class's full import path such as sklearn.svm.SVR."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The estimator's arguments."""
    resamples: Annotated[int, Field(ge=1)] = 5
    """The number of bootstrap fits in the ensemble. Random forests and extra trees use their own trees instead."""
    growth: PositiveFloat = 0.1
    """Refit when the number of rewards has grown by this share."""

    shareable: ClassVar[bool] = True

    def unused_keys(self) -> dict[str, str]:
        return {"discount": "not every estimator takes weights. Use `window`."}

    @property
    def refit_growth(self) -> tuple[float, int]:
        return self.growth, 10

    @property
    def _module_and_name(self) -> tuple[str, str]:
        module, _, name = self.estimator.replace(":", ".").rpartition(".")
        return module, name

    def named_code(self) -> list[str]:
        """Return the estimator's name if loading it needs the user's consent to run code, and otherwise nothing.

        That is so for a class from outside scikit-learn, and for the `memory` parameter, which names a folder to
        write pickles to.
        """
        is_third_party = self._module_and_name[0].partition(".")[0] not in ("", "sklearn")
        return [self.estimator] if is_third_party or "memory" in self.params else []

    def _estimator_class(self) -> Any:
        from sklearn.utils import all_estimators

        module, name = self._module_and_name
        try:
            found = getattr(importlib.import_module(module), name, None) if module else None
        except ImportError as error:
            raise InputError(f"the estimator {self.estimator} cannot be imported: {error}") from error
        if isinstance(found, type) and all(hasattr(found, method) for method in ("fit", "get_params")):
            return found
        known = dict(all_estimators(["regressor", "classifier"]))
        if module or name not in known:
            raise InputError(f"there is no estimator {self.estimator!r}. {suggest(name, known)}")
        return known[name]

    def _estimator_factory(self, cache: Cache) -> Callable[[], Any]:
        estimator_class = cache.once(("estimator", self.estimator), self._estimator_class)
        return lambda: estimator_class(**self.params)

    def binary(self, cache: Cache) -> str | None:
        return (
            f"the classifier {self.estimator}" if _is_classifier(self._estimator_factory(cache)()) else None
        )

    def check(self, outline: Outline, cache: Cache) -> None:
        make = self._estimator_factory(cache)
        try:
            estimator = make()
            getattr(estimator, "_validate_params", lambda: None)()
        except (TypeError, ValueError) as error:
            raise InputError(f"the params do not suit {self.estimator}: {error}") from error
        method = "predict_proba" if _is_classifier(estimator) else "predict"
        if not hasattr(estimator, method):
            raise InputError(f"{self.estimator} has no {method}, so it gives no expected reward.")

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        rows = min(rewards + trained * len(outline.arms), self.remembered or float("inf"))
        return 24.0 * rows * (len(outline.features) + 3)

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return EstimatorModel(setup, self._estimator_factory(setup.cache), self.resamples)


class FittedRows(NamedTuple):
    """The rows and the random state of the last fit.

    Estimators cannot be saved without pickling, so these are saved instead, and loading repeats the fit.
    """

    contexts: Annotated[Floats, Shape("n", "d")]
    arms: Annotated[Ints, Shape("n")]
    rewards: Annotated[Floats, Shape("n")]
    generator: dict[str, Any]  # the random generator's state before the fit


class EstimatorModel(Model):
    """Predicts each arm's reward by the mean and the variance of an ensemble of estimators.

    A forest's trees are its ensemble. Any other estimator is fitted to `resamples` bootstrap samples.
    """

    learns_by_row = False
    state: FittedRows

    def __init__(self, setup: Setup, make: Callable[[], Any], resamples: int) -> None:
        super().__init__(setup.catalogue, d=setup.n_features)
        self._new_estimator = make
        self._resamples = resamples
        self._rng = setup.streams("estimator")
        self._members: list[list[Any]] = [[] for _ in range(setup.n_arms)]
        self._averages = np.zeros(setup.n_arms)
        self._sds = np.ones(setup.n_arms)
        self.state = FittedRows(setup.sample[:0], np.empty(0, np.int64), np.empty(0), self._generator_state())

    def _generator_state(self) -> dict[str, Any]:
        return dict(self._rng.bit_generator.state)

    def fit(self, logged: Logged) -> None:
        self.state = FittedRows(logged.contexts, logged.arms, logged.rewards, self._generator_state())
        pooled_mean = logged.rewards.mean()
        pooled_sd = logged.rewards.std() or 1.0
        for arm in range(len(self._members)):
            x, y = logged.contexts[logged.arms == arm], logged.rewards[logged.arms == arm]
            self._averages[arm] = (pooled_mean + y.sum()) / (1 + len(y))
            # If an arm's few rewards happen to agree, so does its ensemble, and the arm might never be tried
            # again. So this standard error is added to the ensemble's variance.
            self._sds[arm] = pooled_sd / np.sqrt(1 + len(y))
            self._members[arm] = []
            if len(y) >= _FEWEST_ROWS and np.ptp(y) > 0:
                try:
                    self._members[arm] = self._fit_members(x, y, self._rng)
                except ValueError as error:
                    if len(y) >= _ENOUGH_ROWS or not self._would_fit_more_rows(x, y):
                        raise RunError(
                            f"{type(self._new_estimator()).__name__} cannot be fitted: {error}"
                        ) from None

    def _would_fit_more_rows(self, x: Floats, y: Floats) -> bool:
        """Return whether the estimator would accept these rows, which it has rejected, if there were more of them."""
        rows = np.arange(_TRIAL_ROWS) % len(y)
        try:
            self._fit_members(x[rows], y[rows], np.random.default_rng(0))
        except ValueError:
            return False
        return True

    def _fit_members(self, x: Floats, y: Floats, rng: np.random.Generator) -> list[Any]:
        """Fit one arm's ensemble, and return its members."""

        def fitted(rows: Any) -> Any:
            estimator = self._new_estimator()
            unseeded = [
                key
                for key, value in estimator.get_params().items()
                if key.endswith("random_state") and value is None
            ]
            estimator.set_params(**{key: int(rng.integers(2**31)) for key in unseeded})
            if _is_classifier(estimator) and np.ptp(y[rows]) == 0:
                rows = slice(None)  # a classifier needs both outcomes
            return estimator.fit(x[rows], y[rows])

        if any(kind.__name__ in _FORESTS for kind in type(self._new_estimator()).__mro__):
            return list(fitted(slice(None)).estimators_)
        members = [fitted(rng.integers(len(y), size=len(y))) for _ in range(self._resamples)]
        # Some estimators reject too few rows only when they predict.
        _expected_rewards(members[0], x[:1])
        return members

    def update(self, logged: Logged) -> None:
        """It learns only when it is refitted."""

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        self.choose(offers, block, rule)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        from sklearn import config_context

        mean = np.tile(self._averages, (len(offers), 1))
        variance = np.tile(self._sds**2, (len(offers), 1))
        with config_context(assume_finite=True):
            for arm, members in enumerate(self._members):
                if members:
                    predictions = np.array([_expected_rewards(member, offers.contexts) for member in members])
                    mean[:, arm] = predictions.mean(axis=0)
                    variance[:, arm] += predictions.var(axis=0)
        return Prediction(offers.by_slot(mean), offers.by_slot(np.sqrt(variance)))

    def adopt(self, state: FittedRows) -> None:
        self.state = state
        contexts, arms, rewards, self._rng.bit_generator.state = self.state
        if len(arms):
            self.fit(Logged(Offers(contexts, self.catalogue), arms, rewards))

    def freeze(self) -> None:
        raise InputError("a scikit-learn estimator is fitted again from its rows when it is loaded.")


def _is_classifier(estimator: Any) -> bool:
    from sklearn.base import is_classifier

    return bool(is_classifier(estimator))


def _expected_rewards(member: Any, contexts: Floats) -> Floats:
    return np.ravel(
        member.predict_proba(contexts)[:, 1] if _is_classifier(member) else member.predict(contexts)
    )
