"""A frozen policy's choices among the arms that each row offers."""

import numpy as np

from cbandit.arrays import Bools, Floats, Ints
from cbandit.policies.auto import Auto
from cbandit.policies.base import Block, Policy
from cbandit.policies.composed import ComposedPolicy
from cbandit.policies.rules import EPSILON_GREEDY, Rule, choose_rows


def choose_among(policy: Policy, contexts: Floats, offered: Bools, chances: Floats) -> tuple[Ints, Floats]:
    """Arms and (n, K) probabilities. A policy with no model keeps its `chances` among the offered arms."""
    rule, rng = Rule(EPSILON_GREEDY, 0.0), np.random.default_rng(len(contexts))
    if isinstance(policy, ComposedPolicy):
        (mean, sd), (rule, rng, _) = policy.model.predict(contexts), policy.chooser
    else:
        mean, sd = policy.means(contexts) if isinstance(policy, Auto) else chances, np.zeros(offered.shape)
    arms, probabilities = np.empty(len(contexts), np.int64), np.zeros(offered.shape)
    for pattern in np.unique(offered, axis=0):
        rows, own = np.flatnonzero((offered == pattern).all(axis=1)), np.flatnonzero(pattern)
        cells, n = np.ix_(rows, own), len(rows)
        shown = mean[cells]
        block = Block(np.arange(n), shown, shown, np.ones(n, np.int64), arms[rows], probabilities[cells])
        choose_rows(block, shown, sd[cells], rule, rng)
        arms[rows], probabilities[cells] = own[block.arms], block.probabilities
    return arms, probabilities
