"""The model. It learns in stretches, and refits its experts between them."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block, showing
from cbandit.core.choosing import NO_CHOOSER, Chooser, Needs, Prediction, Rule
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.state import require, same_shapes
from cbandit.models.auto.forest import check_forest, new_forest
from cbandit.models.auto.gp import new_gp, refitted_gp
from cbandit.models.auto.history import History, Scaler, conversion, new_history
from cbandit.models.auto.linear import Moments
from cbandit.models.auto.mixture import Mixture
from cbandit.models.auto.rounds import N_EXPERTS, Experts, play_events, predict_rows
from cbandit.models.base import Model, ModelSpec, Setup, has_fast_path

_WINDOW = 1 << 15  # the rows that a refit keeps for the forest, unless `fit` was given more
_GROWTH = 0.5  # the share by which the rows grow between refits
_FADING = 0.8  # the share of the experts' record that survives a refit
_FEWEST_SCORED = 4096  # of the rows given to `fit`
_WIDEST = 0.5  # the standard deviation of payoffs in [0, 1] is at most this
_UNTRIED_WINS = 0.6  # how often an untried arm wins, beside one that was chosen somewhere unfamiliar
_LENGTHSCALE = 0.85  # over the root mean square distance between two contexts
_IMPORTANCE = 0.7  # the power of a feature's importance to the forest that weighs it in the GP

# For the leaf, the small node, the large node, the root, the GP and the linear model.
_BINARY_PRIOR = np.array([0.45, 0.1, 0.02, 0.02, 0.34, 0.07])  # weights. A line fits 0s and 1s badly
_GRADED_PRIOR = np.array([0.2, 0.05, 0.02, 0.03, 0.2, 0.5])
_OPTIMISM = np.array([0.4, 0.4, 1.0, 0.9, 1.2, 1.5])
_SD_IS_OF_NOISE = np.array([False, False, True, True, False, True])  # else it is in units of the signal


class AutoSpec(ModelSpec):
    """A forest, a Gaussian process and a linear model, mixed by how well each has predicted."""

    kind: Literal["auto"] = "auto"

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        return AutoModel(setup, rng)

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """At a refit, when the old experts and the new are both held. Only the linear one has no cap on its size."""
        d, n_arms = len(outline.features), len(outline.arms)
        rows = 1.5 * max(min(rewards, _WINDOW), trained * n_arms) + 4
        linear = 9 * 8 * n_arms * (d + 2) ** 2
        points = min(500, math.isqrt((1 << 21) // n_arms))
        gp = 2 * 4 * n_arms * points * (d + points)
        forest = 2 * 32 * (min(4 * rows, 1 << 14, (1 << 19) / n_arms) * (20 + 8 * n_arms) + 4 * rows)
        history = 2 * rows * (4 * d + 24)
        return float(linear + gp + forest + history)


@dataclass
class AutoState:
    scaler: Scaler
    variances: Floats  # (d,): of the scaled features
    moments: Moments
    experts: Experts
    window: int
    refitted: int = 0  # the rows in the history just after the last refit
    scored: float = 0.0  # the rounds in the experts' record, faded like it


class AutoModel(Model):
    state: AutoState

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        super().__init__(setup.catalogue)
        self._rng, scaler = rng, Scaler.fit(setup.sample)
        self._start(scaler, scaler(setup.sample).var(axis=0, dtype=np.float64))

    def _start(self, scaler: Scaler, variances: Floats) -> None:
        n_arms, d = len(self.catalogue), len(variances)
        moments = Moments(np.zeros((n_arms, d + 2, d + 2)))
        history = new_history(np.zeros((0, d), np.float32), np.empty(0, np.int64), np.empty(0), 0, [0.0])
        experts = Experts(
            history=history,
            forest=new_forest(history, n_arms, self._rng),
            gp=new_gp(n_arms, np.zeros(d), 0.0),
            linear=moments.fit(0.0),
            mixture=Mixture(_BINARY_PRIOR.copy(), np.zeros((N_EXPERTS, N_EXPERTS)), 1 / _BINARY_PRIOR),
            optimism=_OPTIMISM,
            scale=_WIDEST,
            novel=np.zeros(2),
        )
        self.state = AutoState(scaler, variances, moments, experts, _WINDOW)

    def fit(self, logged: Logged) -> None:
        """Fit to most rows at once, and take the rest one by one, which scores the experts on unseen rows."""
        if self.state.experts.history.size[0]:
            self._start(self.state.scaler, self.state.variances)
        state, total = self.state, len(logged)
        order = self._rng.permutation(total)
        state.window = max(_WINDOW, total)
        if (n := max(min(total * 3 // 4, total - _FEWEST_SCORED), 0)) > 0:
            part, extremes = logged[order[:n]], [logged.rewards.min(), logged.rewards.max()]
            history = new_history(state.scaler(part.contexts), part.arms, part.rewards, total - n, extremes)
            state.moments.add(history.contexts[:n], part.arms, history.payoffs[:n])
            self._refit(history)
        self.update(logged[order[n:]])

    def update(self, logged: Logged) -> None:
        for start in range(0, len(logged), self.block_size):
            part = logged[start : start + self.block_size]
            self._play(part.contexts, showing(part), NO_CHOOSER)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        mean, sd = np.zeros((2, len(offers), offers.width))
        contexts, arms = self.state.scaler(offers.contexts), np.array(offers.arms, order="C")
        predict_rows(self.state.experts, contexts, arms, needs, mean, sd)
        return Prediction(mean, sd)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if rule.chooser and has_fast_path(offers, block, rule):
            self._play(offers.contexts, block, rule.chooser)
        else:
            super().play(offers, block, rule)

    def _play(self, contexts: Floats, block: Block, chooser: Chooser) -> None:
        scaled, index = self.state.scaler(contexts), 0
        while (index := play_events(self.state.experts, block, scaled, index, chooser, self._rng)) < len(
            block.events
        ):
            row = ~block.events[index]
            self._refit(self._carry_over(block.rewards[row, block.slots[row]]))

    def _carry_over(self, reward: float) -> History:
        """A history with room for this reward and units that suit it. Running sums change units too."""
        state, experts = self.state, self.state.experts
        old, n = experts.history, int(experts.history.size[0])
        fresh, kept = slice(state.refitted, n), slice(max(n - state.window, 0), n)
        room = int(_GROWTH * min(n, state.window)) + 4
        known = [reward, old.low, old.high] if n else [reward]
        new = new_history(old.contexts[kept], old.arms[kept], old.rewards[kept], room, known)

        factor, shift = conversion(old, new)
        state.moments.add(old.contexts[fresh], old.arms[fresh], old.payoffs[fresh])
        state.moments.convert(factor, shift)
        state.scored = _FADING * (state.scored + n - state.refitted)
        experts.mixture.products[:] *= _FADING * factor**2
        experts.gp.payoffs[:] = factor * experts.gp.payoffs + shift
        experts.novel[1] = factor * experts.novel[1] + shift * experts.novel[0]
        return new

    def _refit(self, history: History) -> None:
        state, old = self.state, self.state.experts
        n = state.refitted = int(history.size[0])
        # A row at each extreme keeps the prior mean and the scale away from zero.
        payoffs = np.append(history.payoffs[:n], [0.0, 1.0])
        # What an untried arm is expected to pay: about what pulls in unfamiliar places have paid.
        prior_mean = float((old.novel[1] + payoffs.mean()) / (old.novel[0] + 1))
        if history.high == history.low:
            prior_mean = 0.0
        elif history.binary:
            prior_mean *= _UNTRIED_WINS
        scale = min(float(np.sqrt(np.mean((payoffs - prior_mean) ** 2))), _WIDEST)
        squares = max(float(old.mixture.weights @ old.mixture.products @ old.mixture.weights), 0.0)
        noise = np.sqrt((squares + scale**2) / (state.scored + 1))
        forest = new_forest(history, len(self.catalogue), self._rng)
        state.experts = old._replace(
            history=history,
            forest=forest,
            gp=refitted_gp(old.gp, self._metric(forest.gains, n), prior_mean),
            linear=state.moments.fit(prior_mean),
            mixture=old.mixture._replace(
                prior=scale**2 / (_BINARY_PRIOR if history.binary else _GRADED_PRIOR)
            ),
            optimism=_OPTIMISM * np.where(_SD_IS_OF_NOISE, noise, scale),
            scale=scale,
        )

    def _metric(self, gains: Floats, n: int) -> Floats:
        """The GP's 1 / ℓ² for each feature: equal at first, and later as the forest finds them useful."""
        importance = (n * len(gains) * gains / (gains.sum() or 1.0) + 20) ** _IMPORTANCE
        return np.asarray(importance / (2 * _LENGTHSCALE**2 * importance @ self.state.variances or 1.0))

    def check_state(self, state: AutoState) -> None:
        new, own, n_arms = state.experts, self.state.experts, len(self.catalogue)
        history, room = new.history, len(new.history.arms)
        require(
            same_shapes(state.scaler, self.state.scaler) and same_shapes(state.moments, self.state.moments)
        )
        require(
            all(same_shapes(getattr(new, part), getattr(own, part)) for part in ("gp", "linear", "mixture"))
        )
        require(
            same_shapes((new.optimism, new.novel, history.size), (own.optimism, own.novel, own.history.size))
        )
        require(
            history.contexts.shape == (room, *self.state.variances.shape) == (room, *state.variances.shape)
        )
        require(history.arms.shape == history.rewards.shape == history.payoffs.shape == (room,))
        require(0 <= history.size[0] <= room and np.isin(history.arms, range(n_arms)).all())
        require(0 <= new.gp.sizes.min() <= new.gp.sizes.max() <= len(new.gp.v))
        check_forest(new.forest, history, n_arms)
