"""Holds the compiled loops of a linear model on φ = a ⊗ x, for an option a of length q and a context x of length d.

Once a round, the weights' covariance C is projected onto the context: M = (I ⊗ x)ᵀ C (I ⊗ x). An option's variance is
then aᵀ M a, which costs q² where φᵀ C φ would cost q² d². Matrix products do that for several rounds at once. The
updates from the rewards in those rounds are deferred as rows of a matrix H, so that the true covariance is C - Hᵀ H,
and are then applied to C together.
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

# The rounds that are projected at once. More makes the matrix products more efficient, but the correction by H longer.
_AHEAD = 12


class Factors(NamedTuple):
    """The two factors of φ, x and a, for n rounds. If q exceeds the table's width, a's last entry is a constant 1."""

    contexts: Floats  # (n, d)
    table: Floats  # (rows, m): the options' features
    places: Ints  # (n, width): each slot's row of the table, then NO_ARM
    keys: Ints  # (rows,): the key of each row's id. Empty for a model that has no use for ids


class Posterior(NamedTuple):
    """The Gaussian posterior over the weights, and the ids' effects. In the shapes, "x" is the context's length d."""

    covariance: Annotated[Floats, Shape("q", "x", "q * x")]  # C, divided by the noise variance
    weights: Annotated[Floats, Shape(2, "q * x")]  # as fitted to the rewards and to ones: see prior.py
    prior: Annotated[Floats, Shape(PRIOR_SIZE)]
    ellipsoid: Annotated[Floats, Shape(2)]  # λ, and log(det V / λ^p)
    effects: Effects
    logistic: bool


class _Scratch(NamedTuple):
    """Working arrays, allocated once for a whole block."""

    gathered: Floats  # (ahead, d): the next contexts
    projected: Floats  # (q, ahead, q d): (I ⊗ x)ᵀ C for each of them
    deferred: Floats  # (ahead, q d): H
    overlaps: Floats  # (ahead, q): H (I ⊗ x), for the current round
    m: Floats  # (q, q): the lower triangle of M, for the current round
    slopes: Floats  # (2, q): the two sets of weights on a, given the current round's x
    columns: Floats  # (q, width): the current round's options, laid out so that loops over them vectorise
    partial: Floats  # (width,): one entry of Lᵀ a for each option, where M = L Lᵀ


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
    """Compute (I ⊗ x)ᵀ C for all the gathered contexts."""
    for k in range(len(scratch.m)):
        np.dot(scratch.gathered, posterior.covariance[k], scratch.projected[k])


@inlined
def _enter_round(posterior: Posterior, scratch: _Scratch, t: int, n_deferred: int) -> None:
    """Fill in the overlaps, M and the slopes for the t-th gathered context."""
    gathered, projected, deferred, overlaps, m, slopes, _, _ = scratch
    weights = posterior.weights
    q = len(m)
    d = np.uint64(gathered.shape[1])
    for k in range(q):
        start = np.uint64(k) * d  # unsigned indices need no check for wrapping, so the loops vectorise
        for h in range(n_deferred):
            total = 0.0
            for j in range(d):
                total += deferred[h, start + j] * gathered[t, j]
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
    for h in range(n_deferred):
        for k in range(q):
            for other in range(k + 1):
                m[k, other] -= overlaps[h, k] * overlaps[h, other]


@inlined
def _count_options(places: Ints, row: int) -> int:
    count = int(places.shape[1])
    while places[row, count - 1] == NO_ARM:
        count -= 1
    return count


@inlined
def _score(
    posterior: Posterior, factors: Factors, row: int, scratch: _Scratch, needs: Needs, beliefs: Beliefs
) -> None:
    """Fill in the mean and the standard deviation of each option in the current round.

    A logistic model gives log-odds to a rule that needs standard deviations, and probabilities to any other. M is
    overwritten with its Cholesky factor.
    """
    _, table, places, keys = factors
    mean, sd, root, _, _ = beliefs
    prior = posterior.prior
    columns = scratch.columns
    partial = scratch.partial
    m = scratch.m
    q = len(scratch.m)
    count = len(mean)
    for slot in range(count):
        place = np.uint64(places[row, slot])
        for k in range(table.shape[1]):
            columns[k, slot] = table[place, k]
    prior_mean = with_prior_mean(prior, 0.0, 0.0)
    for slot in range(count):
        mean[slot], sd[slot] = prior_mean, 0.0
    for k in range(q):
        slope = scratch.slopes[0, k] - prior_mean * scratch.slopes[1, k]
        for slot in range(count):
            mean[slot] += slope * columns[k, slot]
    if len(keys):  # `sd` holds variances until the last loop
        for slot in range(count):
            id_effect, sd[slot] = effect(posterior.effects, keys[places[row, slot]])
            mean[slot] += id_effect
    if not needs.sd:
        if posterior.logistic:
            for slot in range(count):
                mean[slot] = sigmoid(mean[slot])
        return

    # Factorise M = L Lᵀ in place. Then the variance is |Lᵀ a|², which rounding cannot make negative.
    for k in range(q):
        pivot = math.sqrt(max(m[k, k], 0.0))
        for i in range(k, q):
            m[i, k] = m[i, k] / pivot if pivot else 0.0
        for i in range(k + 1, q):
            for j in range(k + 1, i + 1):
                m[i, j] -= m[i, k] * m[j, k]
    scale = math.sqrt(prior[VARIANCE])
    for k in range(q):
        # The q - k terms are added in pairs, which halves the passes. If that is odd, the first goes alone.
        factor = m[k, k] * ((q - k) % 2)
        for slot in range(count):
            partial[slot] = factor * columns[k, slot]
        for i in range(k + (q - k) % 2, q, 2):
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
    n_deferred: int,
) -> None:
    """Learn the current round's reward by a Kalman step, which takes the weights and the id's effect as independent.

    `place` is the chosen option's row of the table. The weights change at once, and the change to C is deferred as
    row `n_deferred` of H.
    """
    gathered, projected, deferred, overlaps, _, slopes, _, _ = scratch
    table = factors.table
    weights = posterior.weights
    prior = posterior.prior
    q, d, p = posterior.covariance.shape
    c = deferred[n_deferred]
    from_y = 0.0
    from_ones = 0.0
    variance = 0.0
    a = scratch.m[0]  # M is not needed again in this round, so its first row is reused
    for k in range(q):
        a[k] = table[place, k] if k < table.shape[1] else 1.0
        from_y, from_ones = from_y + slopes[0, k] * a[k], from_ones + slopes[1, k] * a[k]
    # c = (C - Hᵀ H) φ, and the variance is φᵀ c.
    for i in range(p):
        c[i] = 0.0
    for k in range(q):
        factor = a[k]
        for i in range(p):
            c[i] += factor * projected[k, t, i]
    for h in range(n_deferred):
        factor = 0.0
        for k in range(q):
            factor += overlaps[h, k] * a[k]
        for i in range(p):
            c[i] -= factor * deferred[h, i]
    for k in range(q):
        start = np.uint64(k * d)
        total = 0.0
        for j in range(np.uint64(d)):
            total += c[start + j] * gathered[t, j]
        variance += total * a[k]
    variance = max(variance, 0.0)

    key = factors.keys[place] if len(factors.keys) else 0
    id_effect, id_variance = effect(posterior.effects, key)
    noise = 1 / weight
    if posterior.logistic:  # a Laplace step: use the Gaussian reward and noise that give the same mode
        chance = logistic_mode(from_y + id_effect, weight * (variance + id_variance), reward)
        noise /= chance * (1 - chance)
        reward = from_y + id_effect + weight * (reward - chance) * (variance + id_variance + noise)
    inverse_sd = 1 / math.sqrt(variance + id_variance + noise)
    z_y, z_1 = (reward - id_effect - from_y) * inverse_sd, (1 - from_ones) * inverse_sd
    if not posterior.logistic:
        absorb(prior, reward, weight, z_y, z_1)
    add_error(posterior.effects, key, reward - with_prior_mean(prior, from_y, from_ones), variance + noise)
    posterior.ellipsoid[LOG_DET] += math.log1p(variance / noise)
    for i in range(p):
        c[i] *= inverse_sd
        weights[0, i] += c[i] * z_y
        weights[1, i] += c[i] * z_1


@compiled
def predict_rounds(posterior: Posterior, factors: Factors, needs: Needs, prediction: Prediction) -> None:
    """Fill in the prediction for every option of every round."""
    n, width = factors.places.shape
    scratch = _new_scratch(posterior, width, n)
    root = np.zeros((0, 0))
    for row in range(n):
        t = row % _AHEAD
        count = _count_options(factors.places, row)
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
    """Play a block's events: make each choice, and learn each reward with its row's weight in `importance`."""
    events = block.events
    needs = chooser.needs
    fill = len(block.probabilities) > 0
    width = factors.places.shape[1]
    q, d, p = posterior.covariance.shape
    scratch = _new_scratch(posterior, width, len(events))
    mean = np.empty(width)
    sd = np.empty(width)
    chances = np.empty(width)
    root = np.empty((width if needs.joint else 0, q))
    change = np.empty((p, p))
    start = 0
    while start < len(events):
        # Gather the next contexts. A reward that comes straight after its choice shares that choice's projection.
        stop = start
        t = 0
        while stop < len(events) and t < len(scratch.gathered):
            row = events[stop]
            for j in range(d):
                scratch.gathered[t, j] = factors.contexts[max(row, ~row), j]
            stop += 1
            t += 1
            if row >= 0 and stop < len(events) and events[stop] == ~row:
                stop += 1
        _project_ahead(posterior, scratch)

        t = -1
        n_deferred = 0
        for index in range(start, stop):
            row = events[index]
            if row >= 0 or index == start or events[index - 1] != ~row:
                t += 1
                _enter_round(posterior, scratch, t, n_deferred)
            if row >= 0:
                count = _count_options(factors.places, row)
                beliefs = Beliefs(mean[:count], sd[:count], root[:count], posterior.ellipsoid, root[:0])
                _score(posterior, factors, row, scratch, needs, beliefs)
                slot = choose(chooser, beliefs, block.rounds[row], chances[:count], fill)
                record(block, row, slot, chances[:count])
                continue
            shown = ~row
            reward = block.rewards[shown, block.slots[shown]]
            place = factors.places[shown, block.slots[shown]]
            if not math.isnan(reward):
                _learn(posterior, factors, place, reward, importance[shown], scratch, t, n_deferred)
                n_deferred += 1
        if n_deferred:  # C -= Hᵀ H
            np.dot(scratch.deferred[:n_deferred].T, scratch.deferred[:n_deferred], change)
            flat = posterior.covariance.reshape(-1)
            flat_change = change.reshape(-1)
            for i in range(len(flat)):
                flat[i] -= flat_change[i]
        start = stop
