"""The model. It learns in stretches, and refits its experts between them."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.blocks import Block, reward_block
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import NO_CHOOSER, Chooser, Needs, Prediction, Rule
from cbandit.core.state import Shape
from cbandit.learn.change import ALARM, EVIDENCE, ROWS
from cbandit.learn.mixture import Mixture
from cbandit.learn.scaling import Scaler
from cbandit.models.auto.forest import forest_bytes, forest_without_rows, new_forest
from cbandit.models.auto.gp import gp_room, gp_without_rows, new_gp, refitted_gp
from cbandit.models.auto.history import History, conversion, new_history
from cbandit.models.auto.linear import MEMORIES, MOST_COLUMNS, Moments, new_ridge, screened_columns
from cbandit.models.auto.rounds import N_EXPERTS, Experts, play_events, predict_rows
from cbandit.models.auto.tails import new_tails
from cbandit.models.base import Model, ModelSpec, Setup, fast_chooser
from cbandit.models.tally import NOISE, add_all_to_tally, new_tally

_WINDOW = 1 << 15  # the rows that a refit keeps for the forest, unless `fit` was given more
_GROWTH = 0.5  # the share by which the rows grow between refits
_FADING = 0.8  # the share of the experts' record that survives a refit
_FEWEST_SCORED = 4096  # of the rows given to `fit`
_WIDEST = 0.5  # the standard deviation of payoffs in [0, 1] is at most this
_UNTRIED_WINS = 0.6  # how often an untried arm wins, beside one that was chosen somewhere unfamiliar
_LENGTHSCALE = 0.85  # over the root mean square distance between two contexts
_IMPORTANCE = 0.7  # the power of a feature's importance to the forest that weighs it in the GP

# The prior variance of each expert's weight: the leaf, the small node, the large node, the root, the GP, and the
# linear model at each memory.
_BINARY_PRIOR = np.array([1.5, 0.3, 0.07, 0.07, 1.1, 0.25, 0.03])  # a line fits 0s and 1s badly
_GRADED_PRIOR = np.array([0.7, 0.15, 0.07, 0.1, 0.7, 3.0, 0.03])
_CAUTION = 0.35  # see `reweigh`


class AutoSpec(ModelSpec):
    """A forest, a Gaussian process and a linear model, mixed by how well each has predicted."""

    kind: Literal["auto"] = "auto"

    def build(self, setup: Setup, rng: np.random.Generator) -> Model:
        return AutoModel(setup, rng)

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """At a refit, when the old experts and the new are both held."""
        d, n_arms = len(outline.features), len(outline.arms)
        rows = 1.5 * max(min(rewards, _WINDOW), trained * n_arms) + 4
        linear = 8 * (7 + 3 * len(MEMORIES)) * n_arms * (min(d, MOST_COLUMNS) + 2) ** 2
        points = gp_room(n_arms)
        gp = 2 * 4 * n_arms * points * (d + points)
        forest = 2 * forest_bytes(int(rows), n_arms)
        history = 2 * rows * (4 * d + 32) + 2 * 8 * rows * min(d, MOST_COLUMNS)
        return float(linear + gp + forest + history)


@dataclass
class AutoState:
    scaler: Scaler
    variances: Annotated[Floats, Shape("d")]  # of the scaled features
    dropped: Moments  # of the rows that have left the window
    experts: Experts
    window: int
    refitted: int = 0  # the rows in the history just after the last refit
    scored: float = 0.0  # the rounds in the experts' record, faded like it


class AutoModel(Model):
    state: AutoState

    def __init__(self, setup: Setup, rng: np.random.Generator) -> None:
        d, points = setup.n_features, gp_room(setup.n_arms)
        super().__init__(
            setup.catalogue, d=d, p=min(d, MOST_COLUMNS), points=points, M=len(MEMORIES), experts=N_EXPERTS
        )
        self._rng, scaler = rng, Scaler.fit(setup.sample)
        self._start(scaler, scaler(setup.sample).var(axis=0, dtype=np.float64))
        # What one row at a time would otherwise make anew.
        one = Offers(setup.sample[:1], setup.catalogue)
        self._every_arm, self._row = (
            np.array(one.arms, order="C"),
            Prediction(*np.zeros((2, 1, setup.n_arms))),
        )
        self._shown_row = reward_block(Logged(one, np.zeros(1, np.int64), np.zeros(1)))

    def _start(self, scaler: Scaler, variances: Floats) -> None:
        n_arms, d = len(self.catalogue), len(variances)
        history = new_history(np.zeros((0, d), np.float32), np.empty(0, np.int64), np.empty(0), 0, [0.0])
        columns = screened_columns(history)
        dropped = Moments(np.zeros((n_arms, len(columns) + 2, len(columns) + 2)))
        experts = Experts(
            history=history,
            forest=new_forest(history, n_arms, self._rng),
            gp=new_gp(n_arms, np.zeros(d), 0.0),
            linear=new_ridge(history, dropped, columns, 0.0),
            mixture=Mixture(
                _BINARY_PRIOR / _BINARY_PRIOR.sum(),
                np.zeros((N_EXPERTS, N_EXPERTS)),
                1 / _BINARY_PRIOR,
                _CAUTION,
            ),
            tally=new_tally(n_arms),
            tails=new_tails(history.arms, history.payoffs, n_arms, 0),
            scale=_WIDEST,
            noise=_WIDEST,
            novel=np.zeros(2),
            change=np.zeros(2),
        )
        self.state = AutoState(scaler, variances, dropped, experts, _WINDOW)

    def fit(self, logged: Logged) -> None:
        """Fit to most rows at once, and take the rest one by one, which scores the experts on unseen rows."""
        if self.state.experts.history.size[0]:
            self._start(self.state.scaler, self.state.variances)
        if not len(logged := logged[logged.weights > 0]):
            return
        state, total = self.state, len(logged)
        logged = logged[self._rng.permutation(total)]
        weights = logged.weights / logged.weights.mean()
        state.window = max(_WINDOW, total)
        if (n := max(min(total * 3 // 4, total - _FEWEST_SCORED), 0)) > 0:
            part, coming = logged[:n], logged.rewards[n:].tolist()
            history = new_history(
                state.scaler(part.contexts), part.arms, part.rewards, total - n, coming, weights[:n]
            )
            add_all_to_tally(state.experts.tally, part.arms, part.rewards, np.zeros(n), weights)
            self._refit(history, logged.arms, logged.rewards)
        self._show(state.scaler(logged.contexts[n:]), logged[n:], weights[n:])

    def update(self, logged: Logged) -> None:
        self._show(self.state.scaler(logged.contexts), logged)

    def _show(self, scaled: Singles, logged: Logged, weights: Floats | None = None) -> None:
        for start in range(0, len(logged), self.block_size):
            rows = slice(start, start + self.block_size)
            self._play(
                scaled[rows],
                reward_block(logged[rows]),
                NO_CHOOSER,
                None if weights is None else weights[rows],
            )

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        mean, sd = np.zeros((2, len(offers), offers.width))
        contexts, arms = self.state.scaler(offers.contexts), np.array(offers.arms, order="C")
        predict_rows(self.state.experts, contexts, arms, needs, mean, sd)
        return Prediction(mean, sd)

    def predict_row(self, context: Floats, needs: Needs) -> Prediction:
        row = self._row
        predict_rows(
            self.state.experts, self.state.scaler(context[None]), self._every_arm, needs, row.mean, row.sd
        )
        return row

    def update_row(self, context: Floats, arm: int, reward: float) -> None:
        block = self._shown_row
        block.slots[0], block.rewards[0, arm] = arm, reward
        self._play(self.state.scaler(context[None]), block, NO_CHOOSER)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            self._play(self.state.scaler(offers.contexts), block, chooser)
        else:
            super().play(offers, block, rule)

    def _play(self, scaled: Singles, block: Block, chooser: Chooser, weights: Floats | None = None) -> None:
        """`weights` are those of a shuffled log, whose rows are shown in order and can hold no change."""
        index = 0
        while True:
            experts = self.state.experts
            if weights is not None:
                coming = experts.history.weights[experts.history.size[0] :][: len(weights) - index]
                coming[:] = weights[index : index + len(coming)]
            index = play_events(experts, block, scaled, index, chooser, self._rng)
            if index == len(block.events):
                return
            if experts.change[EVIDENCE] <= ALARM:
                row = ~block.events[index]
                self._make_room(block.slots[row], block.rewards[row, block.slots[row]])
            elif weights is None:
                self._start_again()
            else:
                experts.change[:] = 0

    def _start_again(self) -> None:
        """The world has changed: keep only the rows since payoffs began to fall short."""
        history, since = self.state.experts.history, int(self.state.experts.change[ROWS])
        # Without the first of them, each new start has fewer rows than the last.
        rows = slice(max(history.size[0] - since, 0) + 1, history.size[0])
        scaled = history.contexts[rows]
        self._start(self.state.scaler, self.state.variances)
        self._show(
            scaled,
            Logged(Offers(scaled.astype(float), self.catalogue), history.arms[rows], history.rewards[rows]),
        )

    def _make_room(self, arm: int, reward: float) -> None:
        """Refit on a history with room for this reward, and units that suit it. Running sums change units too."""
        state, experts = self.state, self.state.experts
        old, n = experts.history, int(experts.history.size[0])
        kept, room = slice(max(n - state.window, 0), n), int(_GROWTH * min(n, state.window)) + 4
        new = new_history(
            old.contexts[kept], old.arms[kept], old.rewards[kept], room, [reward], old.weights[kept]
        )

        factor, shift = conversion(old, new)
        state.dropped.add(old, slice(kept.start), experts.linear.columns).convert(factor, shift)
        fading = _FADING ** ((n - state.refitted) / max(len(old.arms) - state.refitted, 1))
        state.scored = fading * (state.scored + n - state.refitted)
        # The range narrows when an extreme is drawn in, and then the errors that it caused are not enlarged.
        experts.mixture.products[:] *= fading * min(factor, 1) ** 2
        experts.gp.payoffs[:] = factor * experts.gp.payoffs + shift
        experts.novel[1] = np.clip(factor * experts.novel[1] + shift * experts.novel[0], 0, experts.novel[0])
        experts.tally[:-1, NOISE] *= min(factor, 1) ** 2
        self._refit(new, np.append(old.arms[kept], arm), np.append(old.rewards[kept], reward))

    def _refit(self, history: History, arms: Ints, rewards: Floats) -> None:
        """`arms` and `rewards` are those of all the rows that the history admits."""
        state, old, n_arms = self.state, self.state.experts, len(self.catalogue)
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
        forest = new_forest(history, n_arms, self._rng)
        forest.dropped[:] = state.dropped.sums[:, -2, -2:].T
        # Dropped rows are known only in the columns of their time.
        columns = old.linear.columns if forest.dropped.any() else screened_columns(history)
        excess = (rewards - rewards.clip(history.low, history.high)) / (history.high - history.low or 1.0)
        prior = _BINARY_PRIOR if history.binary else _GRADED_PRIOR
        state.experts = old._replace(
            history=history,
            forest=forest,
            gp=refitted_gp(old.gp, self._metric(forest.gains, n), prior_mean),
            linear=new_ridge(history, state.dropped, columns, prior_mean),
            mixture=old.mixture._replace(prior=scale**2 / prior),
            tails=new_tails(arms, excess, n_arms, len(arms) + forest.dropped[0].sum()),
            scale=scale,
            noise=math.sqrt((squares + scale**2) / (state.scored + 1)),
        )

    def _metric(self, gains: Floats, n: int) -> Floats:
        """The GP's 1 / ℓ² for each feature: equal at first, and later as the forest finds them useful."""
        importance = (n * len(gains) * gains / (gains.sum() or 1.0) + 20) ** _IMPORTANCE
        return np.asarray(importance / (2 * _LENGTHSCALE**2 * importance @ self.state.variances or 1.0))

    def training_rows(self) -> Floats:
        history = self.state.experts.history
        return self.state.scaler.inverse(history.contexts[: history.size[0]])

    def freeze(self) -> None:
        experts = self.state.experts
        history = experts.history
        self.state.experts = experts._replace(
            history=history.emptied(),
            forest=forest_without_rows(experts.forest),
            gp=gp_without_rows(experts.gp, history.contexts[: history.size[0]]),
        )
