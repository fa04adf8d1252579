"""Lists the files of a table that is stored as a folder of Parquet parts."""

import re
from pathlib import Path

PARQUET = (".parquet", ".pq")


def part_files(folder: Path) -> list[Path]:
    """Return a folder's Parquet parts, with part-2 before part-10, leaving out Spark's markers and checksums."""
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
    """Pad the numbers in a name with zeros, so that names sort by those numbers' values."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
