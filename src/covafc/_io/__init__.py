"""Reading and writing of tables as CSV, Parquet and Excel files."""

from covafc._io.atomic import check_writable, write_atomically
from covafc._io.read_options import ReadOptions
from covafc._io.readers import read_table
from covafc._io.writers import check_output_format, write_table

__all__ = ["ReadOptions", "check_output_format", "check_writable", "read_table", "write_atomically", "write_table"]
