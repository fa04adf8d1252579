"""Draws one of a round's options at random."""

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.compiling import inlined


@inlined
def draw_slot(p: Floats, rng: np.random.Generator) -> int:
    """Draw a slot with the probabilities `p`. Rounding never selects a slot whose `p` is 0."""
    remaining = rng.random()
    slot = 0
    for a in range(len(p)):
        if p[a] > 0 and remaining >= 0:
            slot = a
        remaining -= p[a]
    return slot


def draw_marked(marked: Bools, rng: np.random.Generator) -> Ints:
    """Draw uniformly among the slots that are True, along the last axis."""
    return np.asarray(np.where(marked, rng.random(marked.shape), -1).argmax(axis=-1))
