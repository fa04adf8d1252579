"""Keeps a batch within a cost limit, whatever is drawn, while each row's propensity stays its true probability."""

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.savings import Savings
from cbandit.serving.exploring import with_exploration


def chances_within_limit(
    limit: float, agent_chances: Floats, scores: Floats, costs: Floats, explore: float
) -> Floats:
    """Return (n, K) probabilities, with exploration, from which `draw_evenly` cannot exceed a mean cost of `limit`.

    `costs` is NaN where an arm is not available. Exploration is paid for first. A draw can pass its expected cost by
    as much as one row's arms differ, so that much is held back.
    """
    n = len(costs)
    uniform = ~np.isnan(costs) / (~np.isnan(costs)).sum(axis=1, keepdims=True)
    allowed = limit * n + 1e-13 * abs(limit) * n  # costs that just meet the limit may add up to a little more
    savings = Savings(agent_chances, scores, costs)
    held_back = 0.0
    while True:
        remaining = limit * n - held_back - explore * np.nansum(uniform * costs)
        limited = savings.within(remaining / (1 - explore), whole_rows=True) if explore < 1 else uniform
        chances = with_exploration(limited, uniform, explore)
        possible = np.where(chances > 0, costs, np.nan)
        dearest = np.nanmax(possible, axis=1)
        swing = float((dearest - np.nanmin(possible, axis=1)).max())
        worst = min(dearest.sum(), np.nansum(chances * costs) + swing)
        if worst <= allowed:
            return chances
        if swing <= held_back:
            break
        held_back = swing
    if savings.least > allowed:
        fault = (
            f"the cheapest arms that these rows may get cost {savings.least / n:.4g} a row. Raise the limit."
        )
    else:
        fault = f"exploring could by itself bring these rows to {worst / n:.4g} each. Raise the limit, or explore less."
    raise InputError(f"cost_limit = {limit:g}: {fault}")


def draw_evenly(chances: Floats, costs: Floats, rng: np.random.Generator) -> Ints:
    """Draw an arm for each row with its own probabilities, but so that the total cost stays near its expectation.

    First each row is narrowed to two arms, a cheap and a dear one, whose mix has the row's mean cost. Then pivotal
    sampling picks the rows that get the dear one. So only one row's choice can move the total.
    """
    rows = np.arange(len(chances))
    costs = np.nan_to_num(costs)
    excess = costs - (chances * costs).sum(axis=1, keepdims=True)
    first = _draw(chances, rng)
    # A partner from the other side of the mean, in proportion to probability × distance, keeps every arm's probability.
    opposite = chances * np.abs(excess) * (np.sign(excess) * np.sign(excess[rows, first])[:, None] < 0)
    second = np.where(opposite.any(axis=1), _draw(opposite, rng), first)
    cheap = np.where(excess[rows, first] < 0, first, second)
    dear = first + second - cheap
    undecided = rng.permutation(np.flatnonzero(cheap != dear))
    extra = (costs[rows, dear] - costs[rows, cheap])[undecided]
    upgraded = undecided[_pivotal_sample(-excess[rows, cheap][undecided], extra, rng)]
    cheap[upgraded] = dear[upgraded]
    return cheap


def _draw(weights: Floats, rng: np.random.Generator) -> Ints:
    cumulative = weights.cumsum(axis=1)
    return np.asarray((cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:]).argmax(axis=1))


def _pivotal_sample(funds: Floats, prices: Floats, rng: np.random.Generator) -> list[int]:
    """Pick each item i with probability `funds[i] / prices[i]` (Deville and Tillé 1998, with unequal prices).

    Two undecided items at a time pool their funds in a fair bet, after which one is fully paid for or has nothing.
    Only the last item is then left to chance, so the picks cost less than the funds plus one price.
    """
    picked = []
    holder, held, holder_price = -1, 0.0, 0.0
    draws = rng.random(len(funds)).tolist()
    for item, (fund, price, draw) in enumerate(zip(funds.tolist(), prices.tolist(), draws, strict=True)):
        win = min(holder_price - held, fund)
        loss = min(held, price - fund)
        if draw * (win + loss) < loss:  # the holder wins
            if holder_price - held > fund:
                held += fund
                continue
            picked.append(holder)
            fund -= win
        elif held > price - fund:
            picked.append(item)
            held -= loss
            continue
        else:
            fund += held
        holder, held, holder_price = item, fund, price
    return [*picked, holder] if rng.random() * holder_price < held else picked
