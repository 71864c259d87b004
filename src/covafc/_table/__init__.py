"""Tables and columns, parsing of their text, and inference of column types."""
