"""Fits names and numbers into a plot: short, wrapped, all different, and with the user's maths left whole."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile

_formulas: ContextVar[Sequence[str]] = ContextVar("formulas", default=())


@contextmanager
def typesetting(formulas: Sequence[str]) -> Iterator[None]:
    """Treat these formulas as maths in the labels that are made inside the block. Any other `$` is a dollar sign."""
    token = _formulas.set(formulas)
    try:
        yield
    finally:
        _formulas.reset(token)


def split_maths(text: str, formulas: Sequence[str]) -> list[str]:
    """Split text into plain parts and formulas, which alternate. The first and the last part are plain."""
    return re.split(f"({'|'.join(map(re.escape, formulas))})", text) if formulas else [text]


def has_maths(text: str) -> bool:
    return any(formula in text for formula in _formulas.get())


def short(name: object, width: int = 30) -> str:
    """Shorten a name to `width` characters, keeping its start and its end. A name with maths stays whole."""
    text = str(name)
    return text if len(text) <= width or has_maths(text) else f"{text[: width - 9]}…{text[-8:]}"


def shortened(names: Iterable[str], width: int) -> dict[str, str]:
    """Map each name to a short form. Names that `short` would make alike keep the part in which they differ."""
    labels = {name: short(name, width) for name in names}
    groups = defaultdict(list)
    for name, label in labels.items():
        groups[label].append(name)
    for group in (group for group in groups.values() if len(group) > 1):
        shared = sum(1 for _ in takewhile(lambda letters: len(set(letters)) == 1, zip(*group, strict=False)))
        start = max(shared - 4, 1)
        tails = shortened((name[start:] for name in group), width)
        labels |= {name: f"{name[: min(start, 8)]}{'…' * (start > 8)}{tails[name[start:]]}" for name in group}
    return labels if len(set(labels.values())) == len(labels) else {name: name for name in labels}


def _printed_length(text: str) -> int:
    """Estimate how many characters wide a text is once its maths is typeset."""
    parts = split_maths(text, _formulas.get())
    symbols = (re.sub(r"[${}^_ ]", "", re.sub(r"\\[A-Za-z]+", "x", formula)) for formula in parts[1::2])
    return sum(map(len, [*parts[::2], *symbols]))


def wrapped(text: str, width: int) -> str:
    """Wrap text to lines of `width`, breaking after a space or an underscore where there is one, and never in maths."""
    formulas = _formulas.get() if has_maths(text) else ()
    if formulas:
        parts = split_maths(text, formulas)
        # matplotlib reads \$ as a dollar sign, in a text that it parses.
        parts[::2] = [re.sub(r"\\?\$", r"\\$", part) for part in parts[::2]]
        words = re.findall(rf"(?:{'|'.join(map(re.escape, formulas))}|[^ ])+ ?", "".join(parts))
    else:
        words = re.findall(rf"[^ _]{{1,{width - 1}}}[ _]?|[ _]", text)
    lines = [""]
    for word in words:
        if lines[-1] and _printed_length(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.rstrip() for line in lines)


def fitted(names: Iterable[str], width: int, longest: int = 60) -> dict[str, str]:
    """Map each name to a label of its own, of about `longest` characters at most and wrapped to `width`."""
    return {name: wrapped(label, width) for name, label in shortened(names, longest).items()}


def number_labels(values: Sequence[float], digits: int = 5) -> list[str]:
    """Format numbers with `digits` significant digits, or as many more as tell them apart."""
    for precision in range(digits, 18):
        texts = [f"{value + 0.0:,.{precision}g}".replace("-", "−") for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts
