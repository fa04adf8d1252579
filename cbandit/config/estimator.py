"""The model that wraps a scikit-learn estimator."""

import importlib
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from cbandit.config.environment import Outline
from cbandit.config.models import ModelBase, Workshop
from cbandit.config.shelf import Shelf
from cbandit.errors import InputError, suggest

if TYPE_CHECKING:
    from cbandit.policies.composed import Model


class SklearnSpec(ModelBase):
    kind: Literal["sklearn"] = "sklearn"
    estimator: str = "ExtraTreesRegressor"
    params: dict[str, Any] = Field(default_factory=dict)
    resamples: Annotated[int, Field(ge=1)] = 5
    growth: PositiveFloat = 0.1

    def unused_keys(self) -> dict[str, str]:
        return {"discount": "not every estimator takes weights. Use `window`."}

    @property
    def refit_growth(self) -> tuple[float, int]:
        return self.growth, 10

    def _class(self) -> Any:
        from sklearn.utils import all_estimators

        module, _, name = self.estimator.replace(":", ".").rpartition(".")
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

    def check(self, outline: Outline, shelf: Shelf) -> None:
        from sklearn.base import is_classifier

        kind = shelf.once(("estimator", self.estimator), self._class)
        try:
            estimator = kind(**self.params)
            getattr(estimator, "_validate_params", lambda: None)()
        except (TypeError, ValueError) as error:
            raise InputError(f"the params do not suit {self.estimator}: {error}") from error
        method = "predict_proba" if is_classifier(estimator) else "predict"
        if not hasattr(estimator, method):
            raise InputError(f"{self.estimator} has no {method}, so it gives no expected reward.")
        if is_classifier(estimator):
            outline.require_binary(f"the classifier {self.estimator}")

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        rows = min(rewards + trained * len(outline.arms), self.remembered or float("inf"))
        return 24.0 * rows * (len(outline.features) + 3)

    def model(self, workshop: Workshop) -> "Model":
        from cbandit.policies.models.estimator import EstimatorModel

        kind = workshop.shelf.once(("estimator", self.estimator), self._class)
        rng = workshop.streams("estimator")
        return EstimatorModel(workshop.problem.n_arms, lambda: kind(**self.params), self.resamples, rng)
