"""CSV files in which users' text stays text."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cbandit.tables.formulas import guard_column


def to_csv(frame: pd.DataFrame, header: bool = True) -> bytes:
    """Format a frame as CSV. Arrow's own writer quotes all text, and pandas' is slower."""
    names = ",".join(_cells(pd.Series(frame.columns, dtype=object)).to_pylist()) + "\n" if header else ""
    if frame.empty:
        return names.encode()
    rows = pc.binary_join_element_wise(*(_cells(column) for _, column in frame.items()), _text(","))
    lines = pa.LargeListArray.from_arrays([0, len(rows)], rows)
    return names.encode() + bytes(pc.binary_join(lines, _text("\n"))[0].as_buffer()) + b"\n"


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _cells(column: pd.Series) -> pa.Array:
    """Guarded, and in quotes where that is needed."""
    cells = pa.chunked_array(pa.array(guard_column(column.astype("str")), pa.large_string()))
    cells = cells.combine_chunks().fill_null("")
    if not pc.any(special := pc.match_substring_regex(cells, '[",\r\n]')).as_py():
        return cells
    quoted = pc.binary_join_element_wise(
        _text('"'), pc.replace_substring(cells, '"', '""'), _text('"'), _text("")
    )
    return pc.if_else(special, quoted, cells)
