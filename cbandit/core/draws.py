"""Drawing one of some options."""

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.compiling import inlined


@inlined
def draw_slot(p: Floats, rng: np.random.Generator) -> int:
    """With these probabilities, from compiled code."""
    left, slot = rng.random(), 0
    for a in range(len(p)):
        if p[a] > 0 and left >= 0:
            slot = a
        left -= p[a]
    return slot


def draw_marked(marked: Bools, rng: np.random.Generator) -> Ints:
    """Any of the marked slots with equal probability, along the last axis."""
    return np.asarray(np.where(marked, rng.random(marked.shape), -1).argmax(axis=-1))
