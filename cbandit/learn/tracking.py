"""Tracks a linear model of the rewards through time, with a switching Kalman filter (Murphy 1998).

In period t, a row with p terms φ that was given arm a earns

    y = φ · (β_0 + β_a) + γ r + noise,

where β_0 is shared by all arms, and r is what another model predicted beyond these terms. The state stacks β_0, the K
vectors β_a and γ. Before each period it makes one move: it stays, or the arms' effects drift, or they turn almost
wholly, or one of the K + 1 vectors jumps, or r fails. A *history* is a sequence of moves. The filter keeps the
likeliest few, and each says how far the arms' effects now are correlated with each earlier period's.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cholesky

from cbandit.core.arrays import Floats, Ints

# The rates of the moves, for each unit of time.
_TURN_RATE = 0.08
_FAILURE_RATE = 0.03
_JUMP_RATE = 0.06  # of all the arms together
_LEVEL_SHIFT_RATE = 0.1  # of a jump in β_0's intercept alone
_SHIFT_RATE = 0.02  # of one that takes in some column's terms, and of one that takes in all terms
_DRIFT_START_RATE = 0.1
_DRIFT_END_RATE = 0.15
_DRIFT_CORRELATION = 0.93  # between effects that have drifted for one unit of time
_TURN_CORRELATION = 0.2
_JUMP_CORRELATION = 0.3  # what counts as left of an arm's effects after its jump
_HISTORIES = 4  # the likeliest that are kept
_SPARE_HISTORIES = 3  # kept besides, each for another latest move, since evidence of a change may come slowly
_NEGLIGIBLE = 9.0  # a history is dropped if its log probability is this far below the best
# Prior variances, in units of the noise variance.
_SHARED_VARIANCE = 0.1  # of a term of β_0
_SHIFT_VARIANCE = 0.02  # added to that by a shift of all terms
_COLUMN_SHIFT_VARIANCE = 0.2  # and by a shift of one column's
_LEVEL_VARIANCE = 0.01  # added to the intercept of β_0 in each unit of time
_LEVEL_SHIFT_VARIANCE = 0.5  # and by a shift
_LEVEL_JUMP_VARIANCE = 0.1  # added to an arm's intercept by its jump
_TRUST_VARIANCE = 0.04  # of γ, around 1
_FAILED_TRUST_VARIANCE = 0.2  # of γ, once r has failed
_USUAL_VARIANCE = 0.01  # of a term of β_a, before the data say more
_VARIANCE_STEPS = 6
# The strength of the prior on a column's variance, and on a term's, as a number of imagined weights.
_COLUMN_PRIOR = 2.0
_TERM_PRIOR = 1.0
_NO_MOVE, _TURN, _FAILURE, _FIRST_JUMP = range(
    4
)  # the kinds of latest move. A jump of block k is _FIRST_JUMP + k


class Sums(NamedTuple):
    """The sufficient statistics of some rows, in each of which x · state is the expected reward."""

    gram: Floats  # (D, D): Σ x xᵀ
    scores: Floats  # (D,): Σ x y
    squares: float  # Σ y²

    @classmethod
    def of(cls, terms: Floats, arms: Ints, r: Floats, y: Floats, n_arms: int) -> Sums:
        """Sum up rows with (n, p) terms, of which the first is the intercept."""
        p = terms.shape[1]
        size = (n_arms + 1) * p + 1
        gram = np.zeros((size, size))
        scores = np.zeros(size)
        own = np.arange(p)
        sources = np.r_[own, own, p]  # the shared block and the arm's own have the same terms
        for arm in np.unique(arms):
            rows = arms == arm
            x = np.column_stack([terms[rows], r[rows]])
            places = np.r_[own, (arm + 1) * p + own, size - 1]
            gram[np.ix_(places, places)] += (x.T @ x)[np.ix_(sources, sources)]
            scores[places] += (y[rows] @ x)[sources]
        return cls(gram, scores, float(y @ y))

    @classmethod
    def within(cls, groups: Sequence[Sums]) -> Sums:
        """Add up the sums of several groups, without what the differences between their means say.

        Groups that were decided by different policies may differ in their level too, and that is no arm's effect.
        """
        counts = np.array([group.gram[0, 0] for group in groups])
        means = np.array([np.r_[group.gram[0], group.scores[0]] for group in groups]) / counts[:, None]
        deviations = means - counts @ means / counts.sum()
        between = (deviations.T * counts) @ deviations
        gram, scores, squares = map(sum, zip(*groups, strict=True))
        return cls(gram - between[:-1, :-1], scores - between[-1, :-1], squares - between[-1, -1])


class Period(NamedTuple):
    """One period's rows, scaled so that their noise has a variance of 1."""

    gram: Floats
    scores: Floats
    elapsed: float  # the time since the period before
    renews_trust: (
        bool  # whether r comes from a newer model than in the period before, so that γ starts again at 1
    )


class Track(NamedTuple):
    """What the filter believes after the last period."""

    weights: Floats  # (K, p): the mean of β_0 + β_a
    covariances: Floats  # (K, p, p): their covariance
    relevance: Floats  # (T, K): the squared correlation between an arm's effects now and in each period


class _History(NamedTuple):
    log_weight: float
    mean: Floats
    covariance: Floats
    relevance: Floats  # (t, K)
    drifts: bool
    latest_move: int


class _Jumps(NamedTuple):
    """The J ways in which one of the vectors may jump."""

    blocks: Ints  # (J,): 0 for β_0, whose jump is called a shift, and a + 1 for β_a
    variances: Floats  # (J, p)
    rates: Floats  # (J,)


class _Candidate(NamedTuple):
    """A history that may be kept. One that ends in a jump is worked out only if it is."""

    log_weight: float
    move: int
    history: _History  # after the period's rows or, if there is a `jump`, before that
    jump: int | None  # its index in `_Jumps`

    @classmethod
    def of(cls, history: _History) -> _Candidate:
        return cls(history.log_weight, history.latest_move, history, None)


def effect_variances(gram: Floats, scores: Floats, columns: Ints, n_arms: int) -> Floats:
    """Estimate the prior variance of each term of β_a, (p,), from statistics that are pooled over the periods.

    A term's variance is shrunk towards that of its column in `columns`, and that towards the variance of all terms. The
    steps are those of MacKay (1992).
    """
    p = len(columns)
    variances = np.full(p, _USUAL_VARIANCE)
    for _ in range(_VARIANCE_STEPS):
        prior = _first_history(variances, n_arms)
        posterior = _updated(prior, gram, scores)
        squares = np.square(posterior.mean[p:-1]).reshape(n_arms, p).sum(axis=0)
        determined = (1 - posterior.covariance.diagonal() / prior.covariance.diagonal())[p:-1]
        determined = determined.reshape(n_arms, p).sum(axis=0)
        overall = (squares[1:].sum() + _COLUMN_PRIOR * _USUAL_VARIANCE) / (
            determined[1:].sum() + _COLUMN_PRIOR
        )
        by_column = (np.bincount(columns, squares) + _COLUMN_PRIOR * overall) / (
            np.bincount(columns, determined) + _COLUMN_PRIOR
        )
        variances = (squares + _TERM_PRIOR * by_column[columns]) / (determined + _TERM_PRIOR)
    return variances


def track(periods: Sequence[Period], variances: Floats, columns: Ints, n_arms: int) -> Track:
    """Run the filter over the periods, oldest first.

    `variances` are the prior's for each term of β_a, and `columns` says which column each term comes from.
    """
    jumps = _jumps(variances, columns, n_arms)
    first = _first_history(variances, n_arms)
    histories = [_updated(first._replace(relevance=np.ones((1, n_arms))), periods[0].gram, periods[0].scores)]
    for period in periods[1:]:
        histories = _step(histories, period, variances, jumps)

    p = len(variances)
    log_weights = np.array([history.log_weight for history in histories])
    shares = np.exp(log_weights - log_weights.max())
    shares /= shares.sum()
    means = np.array([history.mean for history in histories])
    deviations = means - shares @ means
    covariance = (deviations.T * shares) @ deviations
    covariance += sum(share * history.covariance for share, history in zip(shares, histories, strict=True))
    blocks = covariance[:-1, :-1].reshape(n_arms + 1, p, n_arms + 1, p)
    with_shared = np.moveaxis(blocks[0, :, 1:], 1, 0)
    own = np.einsum("kikj->kij", blocks)
    weights = (shares @ means)[:-1].reshape(n_arms + 1, p)
    relevance = np.tensordot(shares, [history.relevance for history in histories], 1)
    return Track(
        weights[0] + weights[1:], own[0] + own[1:] + with_shared + with_shared.swapaxes(1, 2), relevance
    )


def _first_history(variances: Floats, n_arms: int) -> _History:
    shared = np.r_[1.0, np.full(len(variances) - 1, _SHARED_VARIANCE)]
    diagonal = np.r_[shared, np.tile(variances, n_arms), _TRUST_VARIANCE]
    mean = np.r_[np.zeros(len(diagonal) - 1), 1.0]
    return _History(0.0, mean, np.diag(diagonal), np.ones((0, n_arms)), False, _NO_MOVE)


def _updated(history: _History, gram: Floats, scores: Floats) -> _History:
    """Condition a history on a period's rows, and add their log marginal likelihood to its weight."""
    mean = history.mean
    # With the covariance P = Uᵀ U and I + U G Uᵀ = L Lᵀ, the new one is Hᵀ H for H = L⁻¹ U.
    upper = cholesky(history.covariance.T, check_finite=False)
    inner = blas.dtrmm(1.0, upper, blas.dtrmm(1.0, upper, gram.T), side=1, trans_a=1, overwrite_b=1)
    inner[np.diag_indices_from(inner)] += 1
    inner = cholesky(inner, lower=True, overwrite_a=True, check_finite=False)
    half = blas.dtrsm(1.0, inner, upper, lower=1, overwrite_b=1)
    errors = scores - gram @ mean
    whitened = half @ errors
    log_likelihood = (mean @ (scores + errors) + whitened @ whitened) / 2 - np.log(inner.diagonal()).sum()
    return history._replace(
        log_weight=history.log_weight + log_likelihood, mean=mean + whitened @ half, covariance=half.T @ half
    )


def _decayed(history: _History, correlation: float, variances: Floats) -> _History:
    """Apply β_a ← ρ β_a + √(1 - ρ²) × a draw from the prior, and start a new period."""
    p = len(variances)
    factors = np.where(np.arange(len(history.mean)) < p, 1.0, correlation)
    n_arms = history.relevance.shape[1]
    covariance = history.covariance * factors * factors[:, None]
    innovation = np.r_[np.zeros(p), np.tile(variances, n_arms), _TRUST_VARIANCE]
    covariance[np.diag_indices_from(covariance)] += (1 - correlation**2) * innovation
    relevance = np.vstack([history.relevance * correlation**2, np.ones(n_arms)])
    return history._replace(mean=factors * history.mean, covariance=covariance, relevance=relevance)


def _chance(rate: float, period: Period) -> float:
    return min(max(-math.expm1(-rate * period.elapsed), 1e-9), 0.5)


def _jumps(variances: Floats, columns: Ints, n_arms: int) -> _Jumps:
    """List the jumps: of the shared level, alone, with each column's terms or with all, and then of each arm."""
    is_level = np.arange(len(columns)) == 0
    by_column = columns == np.unique(columns[1:])[:, None]
    slopes = np.vstack(
        [np.zeros(len(columns)), _COLUMN_SHIFT_VARIANCE * by_column, _SHIFT_VARIANCE * ~is_level]
    )
    rates = [_LEVEL_SHIFT_RATE, *[_SHIFT_RATE / max(len(by_column), 1)] * len(by_column), _SHIFT_RATE]
    arms = np.arange(n_arms if n_arms > 1 else 0)  # a lone arm's jump would be a shift
    of_arm = _sudden(variances) + _LEVEL_JUMP_VARIANCE * is_level
    return _Jumps(
        np.r_[np.zeros(len(slopes), np.int64), arms + 1],
        np.vstack([slopes + _LEVEL_SHIFT_VARIANCE * is_level, np.tile(of_arm, (len(arms), 1))]),
        np.r_[rates, np.full(len(arms), _JUMP_RATE / n_arms)],
    )


def _sudden(variances: Floats) -> Floats:
    """Return the variances of a sudden change. Terms that have mattered drift most, but any may matter next."""
    return np.asarray(variances + variances.mean()) / 2


def _step(histories: list[_History], period: Period, variances: Floats, jumps: _Jumps) -> list[_History]:
    """Extend each history by every move, condition it on the period's rows, and keep the likeliest."""
    histories = [_at_start_of(period, history) for history in histories]

    def moved(history: _History, correlation: float, log_prior: float) -> _History:
        draws = _sudden(variances) if correlation == _TURN_CORRELATION else variances
        return _decayed(history, correlation, draws)._replace(log_weight=log_prior)

    def conditioned(history: _History) -> _History:
        return _updated(history, period.gram, period.scores)

    def total(group: list[_History]) -> float:
        return float(np.logaddexp.reduce([history.log_weight for history in group]))

    # To save time, the rarer moves start only from the likeliest history, which is given the weight of them all.
    turned = moved(histories[0], _TURN_CORRELATION, total(histories) + math.log(_chance(_TURN_RATE, period)))
    candidates = [_Candidate.of(conditioned(turned._replace(drifts=False, latest_move=_TURN)))]
    failed = _with_failed_trust(
        moved(histories[0], 1.0, total(histories) + math.log(_chance(_FAILURE_RATE, period)))
    )
    candidates.append(_Candidate.of(conditioned(failed)))
    correlations = {False: 1.0, True: _DRIFT_CORRELATION**period.elapsed}
    for drifts, switch_rate in ((False, _DRIFT_START_RATE), (True, _DRIFT_END_RATE)):
        group = [history for history in histories if history.drifts == drifts]
        switch = _chance(switch_rate, period)
        for history in group:
            before = moved(history, correlations[drifts], history.log_weight + math.log1p(-switch))
            after = conditioned(before)
            candidates.append(_Candidate.of(after))
            if history is histories[0]:
                log_weights = np.log([_chance(rate, period) for rate in jumps.rates])
                log_weights += _jump_evidence(after, period, jumps)
                log_weights += after.log_weight + total(histories) - history.log_weight
                candidates += [
                    _Candidate(log_weight, _FIRST_JUMP + jumps.blocks[jump], before, jump)
                    for jump, log_weight in enumerate(log_weights)
                ]
        if group:
            switched = moved(group[0], correlations[not drifts], total(group) + math.log(switch))
            candidates.append(_Candidate.of(conditioned(switched._replace(drifts=not drifts))))

    kept = []
    for log_weight, move, history, jump in _likeliest(candidates):
        if jump is not None:
            history = conditioned(_jumped(history, jumps.blocks[jump], jumps.variances[jump]))
        kept.append(history._replace(log_weight=log_weight, latest_move=move))
    return kept


def _at_start_of(period: Period, history: _History) -> _History:
    """Let the shared level wander, and start γ afresh if the period's r is from a new model."""
    mean = history.mean.copy()
    covariance = history.covariance.copy()
    covariance[0, 0] += _LEVEL_VARIANCE * period.elapsed
    if period.renews_trust:
        mean[-1] = 1
        covariance[-1] = covariance[:, -1] = 0
        covariance[-1, -1] = _TRUST_VARIANCE
    return history._replace(mean=mean, covariance=covariance)


def _with_failed_trust(history: _History) -> _History:
    """Let γ fall as in a turn, while the linear terms stay. The rows that r was learned from lose their relevance."""
    mean = history.mean.copy()
    covariance = history.covariance.copy()
    relevance = history.relevance.copy()
    mean[-1] *= _TURN_CORRELATION
    covariance[-1, -1] += _FAILED_TRUST_VARIANCE
    relevance[:-1] *= _TURN_CORRELATION**2
    return history._replace(mean=mean, covariance=covariance, relevance=relevance, latest_move=_FAILURE)


def _jump_evidence(after: _History, period: Period, jumps: _Jumps) -> Floats:
    """Return the log Bayes factor for each jump, from the posterior without one.

    A jump δ adds δ · e - δᵀ S δ / 2 to the log-likelihood, so only p × p matrices are needed to integrate it out.
    """
    sds = np.sqrt(jumps.variances)
    p = sds.shape[1]
    n_blocks = (len(after.mean) - 1) // p
    rows = period.gram[:-1].reshape(n_blocks, p, -1)
    own = np.einsum("kikj->kij", period.gram[:-1, :-1].reshape(n_blocks, p, n_blocks, p))
    s = (own - rows @ after.covariance @ rows.swapaxes(1, 2))[jumps.blocks]
    e = sds * (period.scores - period.gram @ after.mean)[:-1].reshape(n_blocks, p)[jumps.blocks]
    precisions = np.eye(p) + s * sds[:, None] * sds[..., None]
    explained = np.einsum("kp,kp->k", e, np.linalg.solve(precisions, e[..., None])[..., 0])
    return np.asarray(explained - np.linalg.slogdet(precisions)[1]) / 2


def _jumped(history: _History, block: int, variances: Floats) -> _History:
    covariance = history.covariance.copy()
    places = block * len(variances) + np.arange(len(variances))
    covariance[places, places] += variances
    relevance = history.relevance.copy()
    if block:
        relevance[:-1, block - 1] *= _JUMP_CORRELATION**2
    return history._replace(covariance=covariance, relevance=relevance)


def _likeliest(candidates: list[_Candidate]) -> list[_Candidate]:
    """Keep the likeliest candidates, and the likeliest of a few more kinds. The result is sorted, likeliest first.

    A dropped candidate's weight goes to the likeliest kept one of its kind.
    """
    candidates = sorted(candidates, key=lambda candidate: -candidate.log_weight)
    kept: list[_Candidate] = []
    place_of_kind: dict[tuple[int, bool], int] = {}
    for candidate in candidates:
        if candidate.log_weight < candidates[0].log_weight - _NEGLIGIBLE:
            break
        kind = candidate.move, candidate.history.drifts
        place = place_of_kind.get(kind)
        if len(kept) < _HISTORIES + (_SPARE_HISTORIES if place is None else 0):
            place_of_kind.setdefault(kind, len(kept))
            kept.append(candidate)
        elif place is not None:
            log_weight = float(np.logaddexp(kept[place].log_weight, candidate.log_weight))
            kept[place] = kept[place]._replace(log_weight=log_weight)
    return sorted(kept, key=lambda candidate: -candidate.log_weight)
