"""Identifies the files that a config names by their content, so that moving them changes nothing."""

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
    """Return the SHA-256 of a file, or of the names and contents of a folder's Parquet parts."""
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
    """Return the SHA-256 of every file that a spec depends on, by its full path."""
    paths: list[Path] = []
    for part in spec.walk():
        if isinstance(part, Spec):
            paths += part.files()
        elif isinstance(part, Path):
            paths.append(part)
    return {str(path): cache.once(("sha256", path), partial(sha256, path)) for path in paths}


def with_file_names(content: Any, names: Mapping[str, str]) -> Any:
    """Return a config's content with its file names replaced as `names` maps them.

    A file is recognised both alone and in `file:attribute`.
    """
    if isinstance(content, dict):
        # `params` go to the user's code as they are, so nothing would resolve a path among them.
        return {
            key: value if "params" in str(key).split(".") else with_file_names(value, names)
            for key, value in content.items()
        }
    if isinstance(content, list):
        return [with_file_names(item, names) for item in content]
    if not isinstance(content, str):
        return content
    file, _, attribute = content.rpartition(":")
    return f"{names[file]}:{attribute}" if file in names else names.get(content, content)


def content_key(spec: Spec, cache: Cache) -> str:
    """Return a hash of a spec's settings and of its files' content, which does not depend on where the files are."""
    file_digests = digests(spec, cache)
    return fingerprint([with_file_names(spec.plain(), file_digests), list(file_digests.values())])
