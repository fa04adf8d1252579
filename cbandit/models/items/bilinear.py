"""The compiled loops of a linear model on φ = a ⊗ x, for options a of length q and a context x of length d.

Once a round, the weights' covariance C is projected onto the context, M = (I ⊗ x)ᵀ C (I ⊗ x). An option's
variance is then aᵀ M a, which costs q² where φᵀ C φ would cost q² d². Matrix products do that for several
rounds at once, and the rewards in between wait as rows of H, where the true covariance is C - Hᵀ H.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled, inlined, inner
from cbandit.core.offers import NO_ARM
from cbandit.core.prediction import Beliefs, Chooser, Needs, Prediction, choose
from cbandit.core.state import Shape
from cbandit.models.items.effects import Effects, add_error, effect
from cbandit.models.linear.potter import LOG_DET, logistic_mode, sigmoid
from cbandit.models.prior import PRIOR_SIZE, VARIANCE, absorb, with_prior_mean

_AHEAD = 12  # more makes the matrix products more efficient, and each correction longer


class Factors(NamedTuple):
    """n rounds. Where q exceeds the table's width, a's last entry is 1."""

    contexts: Floats  # (n, d)
    table: Floats  # (rows, m): the options' features
    places: Ints  # (n, width): each slot's row of the table, then NO_ARM
    keys: Ints  # (rows,), or none for a model that has no use for ids


class Posterior(NamedTuple):
    covariance: Annotated[Floats, Shape("q", "x", "q * x")]  # C, over the noise's variance
    weights: Annotated[Floats, Shape(2, "q * x")]  # as fitted to the rewards and to ones
    prior: Annotated[Floats, Shape(PRIOR_SIZE)]
    ellipsoid: Annotated[Floats, Shape(2)]  # λ, and log(det V / λ^p)
    effects: Effects
    logistic: bool


class _Scratch(NamedTuple):
    gathered: Floats  # (ahead, d): the next contexts
    projected: Floats  # (q, ahead, q d): (I ⊗ x)ᵀ C for each of them
    waiting: Floats  # (ahead, q d): H
    overlaps: Floats  # (ahead, q): H (I ⊗ x), for the round in hand
    m: Floats  # (q, q): the lower triangle of M, for the round in hand
    slopes: Floats  # (2, q): the weights on a, likewise
    columns: Floats  # (q, width): its options, laid out so that loops over them vectorise
    partial: Floats  # (width,)


@inner
def _new_scratch(posterior: Posterior, width: int, rounds: int) -> _Scratch:
    q, d, p = posterior.covariance.shape
    ahead = min(_AHEAD, rounds)
    return _Scratch(
        np.zeros((ahead, d)),
        np.empty((q, ahead, p)),
        np.empty((ahead, p)),
        np.empty((ahead, q)),
        np.empty((q, q)),
        np.empty((2, q)),
        np.ones((q, width)),
        np.empty(width),
    )


@inlined
def _project_ahead(posterior: Posterior, scratch: _Scratch) -> None:
    for k in range(len(scratch.m)):
        np.dot(scratch.gathered, posterior.covariance[k], scratch.projected[k])


@inlined
def _enter_round(posterior: Posterior, scratch: _Scratch, t: int, n_waiting: int) -> None:
    """Fill in the overlaps, M and the slopes for the t-th gathered context."""
    gathered, projected, waiting, overlaps, m, slopes, _, _ = scratch
    weights, q, d = posterior.weights, len(m), np.uint64(gathered.shape[1])
    for k in range(q):
        start = np.uint64(k) * d  # unsigned indices need no check for wrapping, so the loops vectorise
        for h in range(n_waiting):
            total = 0.0
            for j in range(d):
                total += waiting[h, start + j] * gathered[t, j]
            overlaps[h, k] = total
        for target in range(2):
            total = 0.0
            for j in range(d):
                total += weights[target, start + j] * gathered[t, j]
            slopes[target, k] = total
        for other in range(k, q):
            total = 0.0
            for j in range(d):
                total += projected[other, t, start + j] * gathered[t, j]
            m[other, k] = total
    for h in range(n_waiting):
        for k in range(q):
            for other in range(k + 1):
                m[k, other] -= overlaps[h, k] * overlaps[h, other]


@inlined
def _count(places: Ints, row: int) -> int:
    count = int(places.shape[1])
    while places[row, count - 1] == NO_ARM:
        count -= 1
    return count


@inlined
def _score(
    posterior: Posterior, factors: Factors, row: int, scratch: _Scratch, needs: Needs, beliefs: Beliefs
) -> None:
    """Fill in the beliefs about the round in hand. A logistic model gives log-odds to a rule that needs sds."""
    (_, table, places, keys), (mean, sd, root, _, _), prior = factors, beliefs, posterior.prior
    columns, partial, m, q, count = scratch.columns, scratch.partial, scratch.m, len(scratch.m), len(mean)
    for slot in range(count):
        place = np.uint64(places[row, slot])
        for k in range(table.shape[1]):
            columns[k, slot] = table[place, k]
    level = with_prior_mean(prior, 0.0, 0.0)
    for slot in range(count):
        mean[slot], sd[slot] = level, 0.0
    for k in range(q):
        slope = scratch.slopes[0, k] - level * scratch.slopes[1, k]
        for slot in range(count):
            mean[slot] += slope * columns[k, slot]
    if len(keys):
        for slot in range(count):
            own, sd[slot] = effect(posterior.effects, keys[places[row, slot]])
            mean[slot] += own
    if not needs.sd:
        for slot in range(count * posterior.logistic):
            mean[slot] = sigmoid(mean[slot])
        return

    # M = L Lᵀ in place, and then the variance is |Lᵀ a|², which rounding cannot make negative.
    for k in range(q):
        pivot = math.sqrt(max(m[k, k], 0.0))
        for i in range(k, q):
            m[i, k] = m[i, k] / pivot if pivot else 0.0
        for i in range(k + 1, q):
            for j in range(k + 1, i + 1):
                m[i, j] -= m[i, k] * m[j, k]
    scale = math.sqrt(prior[VARIANCE])
    for k in range(q):
        factor = m[k, k] * ((q - k) % 2)
        for slot in range(count):
            partial[slot] = factor * columns[k, slot]
        for i in range(k + (q - k) % 2, q, 2):  # in pairs, which halves the passes
            first, second = m[i, k], m[i + 1, k]
            for slot in range(count):
                partial[slot] += first * columns[i, slot] + second * columns[i + 1, slot]
        for slot in range(count):
            sd[slot] += partial[slot] * partial[slot]
        for slot in range(len(root)):
            root[slot, k] = scale * partial[slot]
    for slot in range(count):
        sd[slot] = scale * math.sqrt(sd[slot])


@inlined
def _learn(
    posterior: Posterior,
    factors: Factors,
    place: int,
    reward: float,
    weight: float,
    scratch: _Scratch,
    t: int,
    n_waiting: int,
) -> None:
    """A Kalman step for the round in hand, which takes the weights and the id's effect as independent."""
    gathered, projected, waiting, overlaps, _, slopes, _, _ = scratch
    table, weights, prior = factors.table, posterior.weights, posterior.prior
    q, d, p = posterior.covariance.shape
    c, from_y, from_ones, variance = waiting[n_waiting], 0.0, 0.0, 0.0
    a = scratch.m[0]  # M has served by now
    for k in range(q):
        a[k] = table[place, k] if k < table.shape[1] else 1.0
        from_y, from_ones = from_y + slopes[0, k] * a[k], from_ones + slopes[1, k] * a[k]
    for i in range(p):
        c[i] = 0.0
    for k in range(q):
        factor = a[k]
        for i in range(p):
            c[i] += factor * projected[k, t, i]
    for h in range(n_waiting):
        factor = 0.0
        for k in range(q):
            factor += overlaps[h, k] * a[k]
        for i in range(p):
            c[i] -= factor * waiting[h, i]
    for k in range(q):
        start, total = np.uint64(k * d), 0.0
        for j in range(np.uint64(d)):
            total += c[start + j] * gathered[t, j]
        variance += total * a[k]
    variance = max(variance, 0.0)

    key = factors.keys[place] if len(factors.keys) else 0
    own, own_variance = effect(posterior.effects, key)
    noise = 1 / weight
    if posterior.logistic:  # the Gaussian reward that would lead to the same mode
        chance = logistic_mode(from_y + own, weight * (variance + own_variance), reward)
        noise /= chance * (1 - chance)
        reward = from_y + own + weight * (reward - chance) * (variance + own_variance + noise)
    shrink = 1 / math.sqrt(variance + own_variance + noise)
    z_y, z_1 = (reward - own - from_y) * shrink, (1 - from_ones) * shrink
    if not posterior.logistic:
        absorb(prior, reward, weight, z_y, z_1)
    add_error(posterior.effects, key, reward - with_prior_mean(prior, from_y, from_ones), variance + noise)
    posterior.ellipsoid[LOG_DET] += math.log1p(variance / noise)
    for i in range(p):
        c[i] *= shrink
        weights[0, i] += c[i] * z_y
        weights[1, i] += c[i] * z_1


@compiled
def predict_rounds(posterior: Posterior, factors: Factors, needs: Needs, prediction: Prediction) -> None:
    n, width = factors.places.shape
    scratch, root = _new_scratch(posterior, width, n), np.zeros((0, 0))
    for row in range(n):
        t, count = row % _AHEAD, _count(factors.places, row)
        if t == 0:
            for later in range(min(_AHEAD, n - row)):
                for j in range(scratch.gathered.shape[1]):
                    scratch.gathered[later, j] = factors.contexts[row + later, j]
            _project_ahead(posterior, scratch)
        if len(prediction.root):
            root = prediction.root[row][:count]
        beliefs = Beliefs(
            prediction.mean[row][:count], prediction.sd[row][:count], root, posterior.ellipsoid, root[:0]
        )
        _enter_round(posterior, scratch, t, 0)
        _score(posterior, factors, row, scratch, needs, beliefs)


@compiled
def play_rounds(
    posterior: Posterior, factors: Factors, block: Block, importance: Floats, chooser: Chooser
) -> None:
    events, needs, fill = block.events, chooser.needs, len(block.probabilities) > 0
    width, (q, d, p) = factors.places.shape[1], posterior.covariance.shape
    scratch = _new_scratch(posterior, width, len(events))
    mean, sd, chances = np.empty(width), np.empty(width), np.empty(width)
    root, change = np.empty((width * needs.joint, q)), np.empty((p, p))
    start = 0
    while start < len(events):
        # A reward that comes straight after its choice shares that choice's projection.
        stop, t = start, 0
        while stop < len(events) and t < len(scratch.gathered):
            row = events[stop]
            for j in range(d):
                scratch.gathered[t, j] = factors.contexts[max(row, ~row), j]
            stop, t = stop + 1, t + 1
            if row >= 0 and stop < len(events) and events[stop] == ~row:
                stop += 1
        _project_ahead(posterior, scratch)

        t, n_waiting = -1, 0
        for index in range(start, stop):
            row = events[index]
            if row >= 0 or index == start or events[index - 1] != ~row:
                t += 1
                _enter_round(posterior, scratch, t, n_waiting)
            if row >= 0:
                count = _count(factors.places, row)
                beliefs = Beliefs(mean[:count], sd[:count], root[:count], posterior.ellipsoid, root[:0])
                _score(posterior, factors, row, scratch, needs, beliefs)
                slot = choose(chooser, beliefs, block.rounds[row], chances[:count], fill)
                record(block, row, slot, chances[:count])
                continue
            shown = ~row
            reward, place = (
                block.rewards[shown, block.slots[shown]],
                factors.places[shown, block.slots[shown]],
            )
            if not math.isnan(reward):
                _learn(posterior, factors, place, reward, importance[shown], scratch, t, n_waiting)
                n_waiting += 1
        if n_waiting:
            np.dot(scratch.waiting[:n_waiting].T, scratch.waiting[:n_waiting], change)
            flat, flat_change = posterior.covariance.reshape(-1), change.reshape(-1)
            for i in range(len(flat)):
                flat[i] -= flat_change[i]
        start = stop
