"""Finds installed fonts for the characters that matplotlib's own font lacks, such as Chinese ones."""

from contextlib import suppress
from functools import lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

MAIN_FONT = "DejaVu Sans"


def _lacking(font: FT2Font, characters: frozenset[str]) -> frozenset[str]:
    return frozenset(character for character in characters if not font.get_char_index(ord(character)))


@lru_cache
def fallback_fonts(characters: frozenset[str]) -> list[str]:
    """Register fonts that have those of the characters that the main font lacks, and return their family names.

    The system is searched afresh, because matplotlib's cached list may be older than the font.
    """
    missing = _lacking(font_manager.get_font(font_manager.findfont(MAIN_FONT)), characters)
    families = []
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(
        paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path)
    ):
        # These errors come from a font that is damaged or has only bitmaps.
        with suppress(OSError, RuntimeError, NotImplementedError):
            font = FT2Font(path)
            still_missing = _lacking(font, missing)
            # A Last Resort font claims every character, but draws only placeholders.
            if still_missing != missing and "last" not in font.family_name.lower():
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing = still_missing
        if not missing:
            break
    return families
