"""The policy. It plays in stretches, and refits its experts between them."""

import numpy as np

from cbandit.arrays import Floats
from cbandit.policies.auto.forest import new_forest
from cbandit.policies.auto.gp import new_gp, refitted_gp
from cbandit.policies.auto.history import History, context_scaler, conversion, new_history
from cbandit.policies.auto.linear import Moments
from cbandit.policies.auto.mixture import Mixture
from cbandit.policies.auto.rounds import N_EXPERTS, Experts, mixture_means, play_events
from cbandit.policies.base import Block, Observations, Problem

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
_DOUBTS_NOISE = np.array([False, False, True, True, False, True])  # else its doubt is of the signal


class Auto:
    """Pulls the arm with the highest mixture of the experts' optimistic estimates. See docs/auto.md."""

    block_size = 1 << 13

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._rng, self._n_arms, self._scaled = rng, problem.n_arms, context_scaler(problem.sample)
        sample = self._scaled(problem.sample)
        self._variances = sample.var(axis=0, dtype=np.float64)
        self._moments = Moments(problem.n_arms, problem.n_features)
        self._window, self._explore = _WINDOW, True
        self._refitted = 0  # the rows in the history just after the last refit
        self._scored = 0.0  # the rounds in the experts' record, faded like it
        history = new_history(sample[:0], np.empty(0, np.int64), np.empty(0), 0, [0.0])
        self._experts = Experts(
            history,
            new_forest(history, problem.n_arms, rng),
            new_gp(problem.n_arms, np.zeros(problem.n_features), 0.0),
            self._moments.fit(0.0),
            Mixture(_BINARY_PRIOR.copy(), np.zeros((N_EXPERTS, N_EXPERTS)), 1 / _BINARY_PRIOR),
            _OPTIMISM,
            _WIDEST,
            np.zeros(2),
        )

    def fit(self, seen: Observations) -> None:
        """Fit to most rows at once, and take the rest one by one, which scores the experts on unseen rows."""
        total = len(seen.arms)
        order = self._rng.permutation(total)
        self._window = max(_WINDOW, total)
        if (n := max(min(total * 3 // 4, total - _FEWEST_SCORED), 0)) > 0:
            part = seen.take(order[:n])
            extremes = [seen.rewards.min(), seen.rewards.max()]
            arms, rewards = part.arms.astype(np.int64), part.rewards.astype(np.float64)
            history = new_history(self._scaled(part.contexts), arms, rewards, total - n, extremes)
            self._moments.add(history.contexts[:n], arms, history.payoffs[:n])
            self._refit(history)
        for start in range(n, total, self.block_size):
            part = seen.take(order[start : start + self.block_size])
            rows, no_probabilities = np.arange(len(part.arms)), np.empty((0, self._n_arms))
            rewards = part.rewards[:, None] + np.zeros(self._n_arms)
            self.play(
                Block(~rows, part.contexts, rewards, rows, part.arms.astype(np.int64), no_probabilities)
            )
        self._explore = not total

    def means(self, contexts: Floats) -> Floats:
        return mixture_means(self._experts, self._scaled(contexts))

    def play(self, block: Block) -> None:
        contexts, index = self._scaled(block.contexts), 0
        while True:
            size = self._experts.history.size
            before = size[0]
            index = play_events(self._experts, block, contexts, index, self._explore, self._rng)
            self._explore |= bool(size[0] > before)
            if index == len(block.events):
                return
            row = ~block.events[index]
            self._refit(self._carry_over(block.rewards[row, block.arms[row]]))

    def _carry_over(self, reward: float) -> History:
        """A history with room for this reward and units that suit it. Running sums change units too."""
        old, novel = self._experts.history, self._experts.novel
        n = int(old.size[0])
        fresh, kept = slice(self._refitted, n), slice(max(n - self._window, 0), n)
        room = int(_GROWTH * min(n, self._window)) + 4
        known = [reward, old.low, old.high] if n else [reward]
        new = new_history(old.contexts[kept], old.arms[kept], old.rewards[kept], room, known)

        factor, shift = conversion(old, new)
        self._moments.add(old.contexts[fresh], old.arms[fresh], old.payoffs[fresh])
        self._moments.convert(factor, shift)
        self._scored = _FADING * (self._scored + n - self._refitted)
        self._experts.mixture.products[:] *= _FADING * factor**2
        self._experts.gp.payoffs[:] = factor * self._experts.gp.payoffs + shift
        novel[1] = factor * novel[1] + shift * novel[0]
        return new

    def _refit(self, history: History) -> None:
        _, _, gp, _, mixture, _, _, novel = self._experts
        n = self._refitted = int(history.size[0])
        # A row at each extreme keeps the level and the scale away from zero.
        payoffs = np.append(history.payoffs[:n], [0.0, 1.0])
        # What an untried arm is expected to pay: about what pulls in unfamiliar places have paid.
        level = float((novel[1] + payoffs.mean()) / (novel[0] + 1)) if history.high > history.low else 0.0
        level *= _UNTRIED_WINS if history.binary else 1.0
        scale = min(float(np.sqrt(np.mean((payoffs - level) ** 2))), _WIDEST)
        squares = max(float(mixture.weights @ mixture.products @ mixture.weights), 0.0)
        noise = np.sqrt((squares + scale**2) / (self._scored + 1))
        forest = new_forest(history, self._n_arms, self._rng)
        self._experts = Experts(
            history,
            forest,
            refitted_gp(gp, self._metric(forest.gains, n), level),
            self._moments.fit(level),
            mixture._replace(prior=scale**2 / (_BINARY_PRIOR if history.binary else _GRADED_PRIOR)),
            _OPTIMISM * np.where(_DOUBTS_NOISE, noise, scale),
            scale,
            novel,
        )

    def _metric(self, gains: Floats, n: int) -> Floats:
        """The GP's 1 / ℓ² for each feature: equal at first, and later as the forest finds them useful."""
        importance = (n * len(gains) * gains / (gains.sum() or 1.0) + 20) ** _IMPORTANCE
        return np.asarray(importance / (2 * _LENGTHSCALE**2 * importance @ self._variances or 1.0))
