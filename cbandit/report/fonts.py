"""Fonts of this machine for the characters that matplotlib's own font lacks, such as Chinese."""

from contextlib import suppress
from functools import lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

MAIN_FONT = "DejaVu Sans"


def _lacking(font: FT2Font, characters: frozenset[str]) -> frozenset[str]:
    return frozenset(character for character in characters if not font.get_char_index(ord(character)))


@lru_cache
def fallback_fonts(characters: frozenset[str]) -> list[str]:
    """Their families. The system is searched anew: matplotlib's list may be older than the font."""
    missing = _lacking(font_manager.get_font(font_manager.findfont(MAIN_FONT)), characters)
    families = []
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(
        paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path)
    ):
        with suppress(OSError, RuntimeError, NotImplementedError):  # damaged, or of bitmaps alone
            font = FT2Font(path)
            if (left := _lacking(font, missing)) != missing and "last" not in font.family_name.lower():
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing = left
        if not missing:
            break
    return families
