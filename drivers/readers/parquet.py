"""Parquet files. Each column is an array."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from drivers.readers.arrays import Contents, build_array_reader
from drivers.readers.column_headers import reject_long_format
from drivers.readers.reader import Reader, translate_library_errors
from drivers.source import SourceError

LIMIT_MB = 2000
LABEL_CHECK_ROWS = 400


@contextmanager
def open_file(path: Path, configured_hz: float | None) -> Iterator[Reader]:
    """Load a Parquet file into memory, with its numeric columns as channels."""
    with translate_library_errors("Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        if 8 * file.metadata.num_rows * file.metadata.num_columns > LIMIT_MB * 1e6:
            raise SourceError(f"unpacks to over {LIMIT_MB:,} MB. Split it, or save it as HDF5")
        table, contents = file.read(use_threads=False), Contents()
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_number = pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(
                column.type
            )
            if is_number:
                reject_long_format(name, column[:LABEL_CHECK_ROWS].to_pylist(), False)
                contents.arrays[name] = column.to_numpy()
            elif pyarrow.types.is_timestamp(column.type) or pyarrow.types.is_duration(column.type):
                ticks = column.cast(pyarrow.int64()).to_numpy()
                contents.arrays["time"] = ticks.astype(np.float64)
                contents.texts["time.unit"] = column.type.unit
            elif pyarrow.types.is_list(column.type):  # a block of samples in each row
                contents.arrays[name] = column.combine_chunks().flatten().to_numpy(False)
                contents.notes.append(f"the rows of {name} are joined, so gaps are not detected")
            else:
                reject_long_format(name, list(map(str, column[:LABEL_CHECK_ROWS])), True)
                contents.notes.append(f"{name} is not numeric")
        reader = build_array_reader(contents, "Parquet", configured_hz)
    yield reader
