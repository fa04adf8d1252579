"""The files that make up a folder of Parquet parts."""

import re
from pathlib import Path

PARQUET = (".parquet", ".pq")


def part_files(folder: Path) -> list[Path]:
    """With part-2 before part-10, and without the markers and checksums that Spark leaves."""
    visible = [
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(step.startswith((".", "_")) for step in path.relative_to(folder).parts)
    ]
    parts = [path for path in visible if path.suffix.lower() in PARQUET]
    if not parts and folder.suffix.lower() in PARQUET:
        parts = visible  # Hive and Athena give their parts no suffix
    return sorted(parts, key=lambda path: (pad_numbers(path.as_posix()), path))


def pad_numbers(name: str) -> str:
    """A key that sorts the numbers within names by value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
