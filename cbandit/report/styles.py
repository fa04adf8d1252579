"""Gives each policy a colour, a dash and a marker. They depend on its name, so that separate runs' plots agree."""

import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

Style = dict[str, Any]

BLUE, ORANGE, INK = "#0072B2", "#D55E00", "#333333"
# All are dark enough for text. The first five are Okabe and Ito's hues, which colour-blind readers can tell apart.
_COLOURS = (
    BLUE, ORANGE, "#00855F", "#B8548F", "#A87800", "#5B3FA8", "#555555", "#12909E", "#8C1D40", "#6B7A1E",
)  # fmt: skip
_DASHES = (
    "-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2, 2.4)), (0, (9, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (1, 1.3)),
)  # fmt: skip
_MARKERS = ("", "o", "s", "^", "D", "v", "X", "P", "*", "<")
_SLOTS = len(_DASHES) * len(_MARKERS)
"""The number of styles. No two share both a dash and a marker, so they differ in greyscale too."""

_PRESET_SLOTS = {
    "auto": 0, "linucb": 1, "lints": 2, "gp_thompson": 3, "greedy": 4, "context_free": 5, "random": 6,
    "gp_ucb": 7, "ucb1": 8, "beta_thompson": 9, "ucb": 10, "thompson": 11, "epsilon_greedy": 12, "kl_ucb": 13,
    "learned_gp": 14, "exp3": 15, "oracle": 16, "neural_linucb": 17, "neural_ts": 18, "lin_full_post": 19,
}  # fmt: skip
"""The number of each preset's style."""


def styles(names: Iterable[str]) -> dict[str, Style]:
    """Return matplotlib's line properties for each policy.

    A preset has a fixed dash and marker. Any other name starts from those that it hashes to, and moves on if they are
    in use. A policy keeps its own colour unless another has it, and the presets choose first, in their order.
    """
    names = sorted(set(names), key=lambda name: (_PRESET_SLOTS.get(name, _SLOTS), name))
    spare = _SLOTS - len(_PRESET_SLOTS)
    slots: dict[str, int] = {}
    for name in names:
        start = zlib.crc32(name.encode())
        hashed = (len(_PRESET_SLOTS) + (start + step) % spare for step in range(spare))
        taken = set(slots.values())
        slots[name] = _PRESET_SLOTS[name] if name in _PRESET_SLOTS else min(hashed, key=taken.__contains__)
    colours: dict[str, str] = {}
    uses = Counter[str]()
    for name, slot in slots.items():
        own = _COLOURS[slot % len(_COLOURS)]
        colours[name] = min((own, *_COLOURS), key=uses.__getitem__)
        uses[colours[name]] += 1
    return {
        name: {
            "color": colours[name],
            "linestyle": _DASHES[slot % len(_DASHES)],
            "marker": _MARKERS[slot // len(_DASHES)],
        }
        for name, slot in slots.items()
    }
