"""The files that a config names, known by their content and not by where they lie."""

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from cbandit.core.cache import Cache, fingerprint
from cbandit.core.errors import InputError
from cbandit.core.folders import part_files
from cbandit.core.settings import Spec


def sha256(path: Path) -> str:
    """Of a file, or of the names and contents of a folder's Parquet parts."""
    try:
        if path.is_dir():
            listing = "".join(
                f"{sha256(part)} {part.relative_to(path).as_posix()}\n" for part in part_files(path)
            )
            return hashlib.sha256(listing.encode()).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def digests(spec: Spec, cache: Cache) -> dict[str, str]:
    """The SHA-256 of every file that a spec depends on, by its full path."""
    paths: list[Path] = []
    for part in spec.walk():
        if isinstance(part, Spec):
            paths += part.files()
        elif isinstance(part, Path):
            paths.append(part)
    return {str(path): cache.once(("sha256", path), partial(sha256, path)) for path in paths}


def respelled(content: Any, names: Mapping[str, str]) -> Any:
    """A config's content with other names for its files, which it gives as `file` or as `file:attribute`."""
    if isinstance(content, dict):
        # `params` go to the user's code as they are, so nothing would resolve a path among them.
        return {
            key: value if "params" in str(key).split(".") else respelled(value, names)
            for key, value in content.items()
        }
    if isinstance(content, list):
        return [respelled(item, names) for item in content]
    if not isinstance(content, str):
        return content
    file, _, attribute = content.rpartition(":")
    return f"{names[file]}:{attribute}" if file in names else names.get(content, content)


def content_key(spec: Spec, cache: Cache) -> str:
    """Names a spec by its settings and the content of its files, wherever those are."""
    found = digests(spec, cache)
    return fingerprint([respelled(spec.plain(), found), list(found.values())])
