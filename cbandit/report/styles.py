"""Gives each policy a colour, a dash and a marker. They depend on its name, so that separate runs' plots agree."""

import zlib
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

    Presets have fixed styles. Any other name starts from the style that it hashes to, and moves on only if that style
    or its colour is already in use.
    """
    names = sorted(set(names))
    slots = {name: _PRESET_SLOTS[name] for name in names if name in _PRESET_SLOTS}
    for name in (name for name in names if name not in _PRESET_SLOTS):
        start = zlib.crc32(name.encode())
        spare = _SLOTS - len(_PRESET_SLOTS)
        colours = [slot % len(_COLOURS) for slot in slots.values()]
        slots[name] = min(
            (len(_PRESET_SLOTS) + (start + step) % spare for step in range(spare)),
            key=lambda slot: (slot in slots.values(), colours.count(slot % len(_COLOURS))),
        )
    return {
        name: {
            "color": _COLOURS[slot % len(_COLOURS)],
            "linestyle": _DASHES[slot % len(_DASHES)],
            "marker": _MARKERS[slot // len(_DASHES)],
        }
        for name, slot in slots.items()
    }
