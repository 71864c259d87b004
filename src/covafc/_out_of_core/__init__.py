"""Tables that are larger than memory, processed in chunks with Dask."""

from covafc._out_of_core.chunked_table import ChunkedTable
from covafc._out_of_core.preprocessing import preprocess_chunks  # Registers `ChunkedTable` with `preprocess_table`.
from covafc._out_of_core.scheduler import use_scheduler

__all__ = ["ChunkedTable", "preprocess_chunks", "use_scheduler"]
