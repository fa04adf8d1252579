"""The policy: it plays in stretches, and refits its experts between them."""

import numpy as np

from cbandit.policies.auto.forest import new_forest
from cbandit.policies.auto.gp import copy_points, new_gp
from cbandit.policies.auto.history import History, Units, context_scaler
from cbandit.policies.auto.linear import Moments
from cbandit.policies.auto.mixture import Mixture
from cbandit.policies.auto.rounds import Experts, play_events
from cbandit.policies.base import Block, Observations, Problem

Q = dict(
    T=32,
    mtry=12,
    mid=16,
    lam=0.3,
    lam2=0.7,
    lam3=4,
    large=1,
    cap=400,
    c=0.5,
    g=0.02,
    tau=0.25,
    taur=9,
    nov=2,
    a13=0,
    a14=0,
    a15=0,
    a16=0,
    a17=0,
    shared=1,
    rp=0.25,
    floor=0.0,
    ip=0.5,
    ell=0.85,
    lev=1,
    sc=2,
    prior=1.0,
    decay=0.7,
    growth=0.5,
    w0=(0.4, 0.1, 0.03, 0.03, 0.35, 0.1),
    bf=0.7,
    bL=1.0,
    bi=1.2,
    bl=1.5,
    lk=1.0,
)
_WINDOW = 1 << 15


class Auto:
    block_size = 1 << 13

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._rng, self._n_arms, self._scale = rng, problem.n_arms, context_scaler(problem.sample)
        self._variances = self._scale(problem.sample).var(axis=0, dtype=np.float64)
        d = problem.n_features
        self._moments = Moments(problem.n_arms, d)
        self._P = np.array(list(Q.values())[:21], float)
        self._n = self._counted = 0
        self._explore = True
        self._history = History(np.empty((d, 0), np.float32), np.empty(0, np.int64), np.empty(0))
        self._rewards, self._units = np.empty(0), Units(0.0, 0.0)
        self._w0 = np.array(Q["w0"]) / sum(Q["w0"])
        self._mixture = Mixture(self._w0.copy(), np.zeros((6, 6)), np.ones(6))
        self._gp = new_gp(problem.n_arms, np.zeros(d), 0.0, self._P)
        self._tally = np.zeros(2)
        self._refit(0.0, 0)

    def _refit(self, coming: float, room: int) -> None:
        n, P = self._n, self._P
        columns, arms, payoffs = self._history
        new = slice(self._counted, n)
        self._moments.add(columns[:, new].T, arms[new], payoffs[new])
        kept = slice(0 if room else max(n - _WINDOW, 0), n)
        rewards = self._rewards[kept]
        n = self._n = self._counted = len(rewards)
        old = self._units
        low = rewards.min(initial=coming)
        units = self._units = Units(float(low), float(rewards.max(initial=coming) - low))
        factor, shift = (old.span / units.span, (old.low - low) / units.span) if units.span else (1.0, 0.0)
        self._moments.convert(factor, shift)
        self._tally[1] = factor * self._tally[1] + shift * self._tally[0]
        payoffs = (rewards - low) / (units.span or 1.0)
        room = room or int(n * Q["growth"]) + 4
        self._rewards = np.pad(rewards, (0, room))
        self._history = History(
            np.pad(columns[:, kept], ((0, 0), (0, room))),
            np.pad(arms[kept], (0, room)),
            np.pad(payoffs, (0, room)),
        )

        every = np.append(payoffs, (coming - low) / (units.span or 1.0))
        two = bool(np.isin(every, (0, 1)).all())
        K = self._n_arms
        novel = Q["lk"] * (self._tally[1] + every.mean()) / (self._tally[0] + 1)
        level = float([1 / K, novel, min(1 / K, novel) if two else novel][Q["lev"]]) if units.span else 0.0
        scale = (
            float(
                [
                    0.5,
                    np.sqrt(np.mean((every - level) ** 2)),
                    min(0.5, np.sqrt(np.mean((every - level) ** 2))),
                ][Q["sc"]]
            )
            or 0.5
        )
        forest = new_forest(self._history, n, K, two, self._rng, P)
        gains = forest.gains + 1e-9
        importance = ((n * gains / gains.mean() + 20) / (n + 20)) ** Q["ip"]
        metric = importance / (2 * importance @ self._variances or 1.0) / Q["ell"] ** 2
        gp = new_gp(K, metric, level, P)
        copy_points(self._gp, factor * self._gp.payoffs + shift, gp)
        self._gp = gp
        m = self._mixture
        m.errors[:] *= Q["decay"] * factor**2
        m.prior[:] = Q["prior"] * (2 * scale) ** 2 / 4 / self._w0
        self._mass = Q["decay"] * getattr(self, "_mass", 0) + n - getattr(self, "_last", 0)
        self._last = n
        noise = np.sqrt((m.weights @ m.errors @ m.weights / Q["decay"] + scale**2) / (self._mass + 1))
        optimism = np.array(
            [
                Q["bf"] * scale,
                Q["bf"] * scale,
                Q["bL"] * noise,
                Q["bL"] * noise,
                Q["bi"] * scale,
                Q["bl"] * noise,
            ]
        )
        self._experts = Experts(
            self._history,
            self._rewards,
            units,
            forest,
            gp,
            self._moments.fit(level, P),
            m,
            optimism,
            self._tally,
            scale,
            P,
        )

    def fit(self, seen: Observations) -> None:
        total = len(seen.arms)
        order = self._rng.permutation(total)
        n = max(min(total * 3 // 4, total - 4096), 0)
        if n:
            bulk = seen.take(order[:n])
            low = bulk.rewards.min()
            self._units = Units(low, bulk.rewards.max() - low)
            payoffs = (bulk.rewards - low) / (self._units.span or 1.0)
            self._history = History(self._scale(bulk.contexts).T.copy(), bulk.arms.astype(np.int64), payoffs)
            self._rewards, self._n = bulk.rewards, n
            self._refit(low, total - n)
        for start in range(n, total, self.block_size):
            part = seen.take(order[start : start + self.block_size])
            rows = np.arange(len(part.arms))
            rewards = np.repeat(part.rewards[:, None], self._n_arms, axis=1)
            self.play(Block(~rows, part.contexts, rewards, rows, part.arms, np.empty((0, self._n_arms))))
        self._explore = not total

    def play(self, block: Block) -> None:
        contexts, index = self._scale(block.contexts), 0
        while True:
            before = self._n
            index, self._n = play_events(
                self._experts, before, block, contexts, index, self._explore, self._rng
            )
            self._explore |= self._n > before
            if index == len(block.events):
                return
            row = ~block.events[index]
            self._refit(block.rewards[row, block.arms[row]], 0)
