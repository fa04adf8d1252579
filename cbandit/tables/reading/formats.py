"""Reads a file into a grid of cells, choosing the reader by the file's suffix."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath

import pyarrow as pa

from cbandit.core.errors import InputError
from cbandit.core.folders import PARQUET
from cbandit.core.wording import listing
from cbandit.tables.reading.arff import read_arff
from cbandit.tables.reading.columnar import read_feather, read_parquet, read_parquet_folder
from cbandit.tables.reading.delimited import read_delimited
from cbandit.tables.reading.grid import Grid as Grid
from cbandit.tables.reading.grid import ReadOptions as ReadOptions
from cbandit.tables.reading.records import read_json
from cbandit.tables.reading.stata import read_stata
from cbandit.tables.reading.workbooks import read_workbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    # Python's own module for Zstandard is left out of some builds.
    ".zst": lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(),
}
BINARY_READERS = {
    **dict.fromkeys(PARQUET, read_parquet),
    **dict.fromkeys((".feather", ".arrow"), read_feather),
    ".dta": read_stata,
}
TEXT_READERS = {**dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json), ".arff": read_arff}
KNOWN_SUFFIXES = frozenset([*WORKBOOKS, *DECOMPRESSORS, ".zip", *BINARY_READERS, *TEXT_READERS])
"""A file with one of these suffixes is not read as plain delimited text."""

UNSUPPORTED_SUFFIXES = {
    "a libsvm file": (".libsvm", ".svm", ".svmlight"),
    "a Vowpal Wabbit file": (".vw",),
    "a SAS file": (".sas7bdat", ".xpt"),
    "an SPSS file": (".sav", ".zsav", ".por"),
    "an R data file": (".rds", ".rda", ".rdata"),
    "a tar archive": (".tar", ".tgz"),
}
# These formats often come under any name, such as train.txt, so they are also known by their first line.
UNSUPPORTED_FIRST_LINES = {
    "a libsvm file": re.compile(r"[-+\d.,eE]+( qid:\d+)?([ \t]+\d+:[-+.\deE]+)+\s*(#.*)?$"),
    "a Vowpal Wabbit file": re.compile(r"(shared|[-+]?\d[-+\d.:,]*)( [-+\d.:]+)* ('?\w+)?\|[\w:.]* +[^\s|]"),
}
# The encodings that are detected, with their names for a note. A table has too little prose to tell Latin
# code pages apart: with Windows-1250 allowed, most Spanish, Portuguese and Italian files are taken for it.
UNICODE_ENCODINGS = ("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32")
LEGACY_ENCODINGS = {
    "cp1252": "Windows-1252",
    "cp1251": "Windows-1251",
    "cp932": "cp932",
    "gb18030": "GB18030",
}


def read_grid(path: Path, options: ReadOptions, keep_rows: bool = False) -> Grid:
    """Read a file, or a folder of Parquet files. `keep_rows` keeps blank rows, totals and the cells as written."""
    try:
        if path.is_dir():
            return read_parquet_folder(path, keep_rows)
        suffix, data = _decompress(path)
        for kind, suffixes in UNSUPPORTED_SUFFIXES.items():
            if suffix in suffixes:
                raise _unsupported(path, kind)
        if suffix in WORKBOOKS:
            return read_workbook(path, data, suffix, options, keep_rows)
        if suffix in BINARY_READERS:
            return BINARY_READERS[suffix](path, data, keep_rows)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    text, notes = _decode(path, data, options.encoding)
    del data  # it takes as much memory as the text
    if suffix in TEXT_READERS:
        return TEXT_READERS[suffix](path, text, keep_rows).with_notes(*notes)
    for kind, first_line in UNSUPPORTED_FIRST_LINES.items():
        if options.separator is None and first_line.match(text.partition("\n")[0]):
            raise _unsupported(path, kind)
    return read_delimited(path, text, options, keep_rows).with_notes(*notes)


def _unsupported(path: Path, kind: str) -> InputError:
    return InputError(f"{path} is {kind}, which cbandit does not read. Save the table as CSV or Parquet.")


def _decompress(path: Path) -> tuple[str, bytes]:
    """Return the suffix and the content of the file or, if it is compressed, of the one file inside it."""
    suffix = path.suffix.lower()
    data = path.read_bytes()
    try:
        if suffix in DECOMPRESSORS:
            return PurePath(path.stem).suffix.lower(), DECOMPRESSORS[suffix](data)
        if suffix != ".zip":
            return suffix, data
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # Leave out folders, and the hidden files that macOS adds to every archive.
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", name)]
            if len(names) == 1:
                return PurePath(names[0]).suffix.lower(), archive.read(names[0])
    except (ValueError, RuntimeError) as error:  # truncated, encrypted, or compressed by an unknown method
        raise InputError(f"{path} cannot be read: {error}.") from None
    contents = listing(map(repr, names)) or "none"
    raise InputError(f"{path} must hold one file, and holds {contents}. Unpack it, and name the table.")


def _decode(path: Path, data: bytes, given_encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """Decode a file's bytes. Also returns a note if the encoding is a guess."""
    encoding = given_encoding or _detect_encoding(path, data)
    try:
        text = data.decode(encoding).removeprefix("\ufeff").replace("\0", "")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. Set environment.read.encoding.") from None
    if given_encoding or encoding not in LEGACY_ENCODINGS:
        return text, ()
    name = LEGACY_ENCODINGS[encoding]
    return text, (f"Read the text as {name}. If its letters look wrong, set environment.read.encoding.",)


def _detect_encoding(path: Path, data: bytes) -> str:
    """Guess a file's text encoding: UTF-8 if that is valid, and otherwise charset_normalizer's best match."""
    # charset_normalizer judges how much text looks like prose, and takes some valid UTF-8 tables for Japanese.
    if b"\0" not in data:  # as UTF-16 would have
        with suppress(UnicodeError):
            data.decode()
            return "utf_8"
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=[*UNICODE_ENCODINGS, *LEGACY_ENCODINGS]).best()
    if match is None:
        raise InputError(
            f"{path} is not text in an encoding that cbandit detects. Set environment.read.encoding, or name "
            "the file by its format, such as .xlsx, .parquet or .csv.gz."
        )
    return match.encoding
