"""CSV that is safe to open in a spreadsheet, and never half written."""

import os
from pathlib import Path

import pandas as pd
import pyarrow as pa

from lightning_bsbs.errors import UsageError
from lightning_bsbs.support.atomic import replacing

BATCH_CELLS = 500_000


def write_csv(frame: pd.DataFrame, path: str | os.PathLike) -> None:
    """Write the frame without its index. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise UsageError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    step = max(1, BATCH_CELLS // frame.shape[1])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, pa.output_stream(draft) as stream:
            stream.write(f"{','.join(_cells(pd.Series([str(name) for name in frame.columns])))}\n".encode())
            for start in range(0, len(frame), step):
                lines, *others = (_cells(column) for _, column in frame.iloc[start : start + step].items())
                for cells in others:
                    lines = lines + "," + cells
                stream.write(("\n".join(lines.replace("", '""').tolist()) + "\n").encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from None


def _cells(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    if column.dtype.kind in "iuf":
        cells = pa.array(column, from_pandas=True).cast(pa.string()).fill_null("").to_pandas()
        return cells.mask(cells.str.lstrip("-").str.isdigit(), cells + ".0") if column.dtype.kind == "f" else cells
    cells = column.astype(object).where(column.notna(), "").astype(str)
    formula = cells.str.match(r"[\t\r]|\s*[=+@-]") & ~cells.str.fullmatch(r"[+-](?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?")
    cells = cells.mask(formula, "'" + cells)
    # Semicolons and tabs too: where a spreadsheet splits on those, the rest of the cell could be a formula.
    return cells.mask(cells.str.contains('[",;\t\r\n]'), '"' + cells.str.replace('"', '""') + '"')
