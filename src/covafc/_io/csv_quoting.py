"""Validation of CSV quoting, and division of the text into blocks of complete records.

PyArrow does not validate quotes. An unclosed quote silently merges all records up to the next quote into one field,
and a space before an opening quote makes that quote literal. The parsed fields do not reveal either case, so the text
is checked before it is parsed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

import polars as pl

MAX_RECORD_CHARACTERS = 1 << 22

_QUOTED_FIELD_PATTERN = r'"[^"]*(?:""[^"]*)*"'


@dataclass(frozen=True)
class TextBlock:
    """Complete, correctly quoted records, which start at line number `first_line` of the file."""

    text: str
    source_name: str
    first_line: int
    is_last: bool

    def locate_line(self, line_index: int) -> str:
        """Format the location of the line with the zero-based index `line_index` in `text`."""
        return f"{self.source_name}, line {self.first_line + line_index}"


def iter_text_blocks(
    head: str, file: TextIO, source_name: str, separator: str, block_characters: int
) -> Iterator[TextBlock]:
    """Split `head` and the rest of `file` at record boundaries. Raises a ValueError at the first invalid quote.

    The last block includes the final full read, so that a footer is never split between blocks.
    """
    text, first_line, is_last = head, 1, False
    while not is_last:
        lookahead = file.read(block_characters)
        if is_last := len(lookahead) != block_characters:
            text, lookahead = text + lookahead, ""
            text += "" if text.endswith("\n") else "\n"
        end = _find_end_of_valid_records(text, separator)
        block = TextBlock(_strip_quote_padding(text[:end], separator), source_name, first_line, is_last)
        if len(text) - end > (0 if is_last else MAX_RECORD_CHARACTERS):
            raise ValueError(
                f"{block.locate_line(block.text.count('\n'))} has a quote that is not closed. "
                "A quote inside a quoted field must be doubled."
            )
        if end:
            yield block
        if not is_last:
            text, first_line = text[end:] + lookahead, first_line + block.text.count("\n")


def _find_end_of_valid_records(text: str, separator: str) -> int:
    """Return the offset of the first record that is incomplete or has an invalid quote.

    A quote opens a field at its start or after one space. Any other quote is literal, as in ``5" nail``.
    """
    if '"' not in text:
        return text.rfind("\n") + 1
    delimiter = _escape_character(separator)
    if separator == " ":
        field = rf'(?:{_QUOTED_FIELD_PATTERN}|[^" \n][^ \n]*)?'
    else:
        unquoted_field = rf'(?:[^" {delimiter}\n]| [^"{delimiter}\n])[^{delimiter}\n]*'
        field = rf"(?: ?{_QUOTED_FIELD_PATTERN} *|{unquoted_field}| ?)"
    # Polars matches with a finite automaton, which is several times faster than `re` on large texts.
    remainder = pl.Series([text]).str.replace(rf"^(?:{field}(?:{delimiter}{field})*\n)*", "").item()
    return len(text) - len(remainder)


def _strip_quote_padding(text: str, separator: str) -> str:
    """Remove the spaces around the quoted fields of valid records, as in ``1, "a"``."""
    if separator == " " or '"' not in text or not (' "' in text or '" ' in text):
        return text
    return re.sub(rf"(?<![^{_escape_character(separator)}\n]) ?({_QUOTED_FIELD_PATTERN}) *", r"\1", text)


def _escape_character(character: str) -> str:
    """Escape a character in the syntax that the regular expressions of Python and of Polars share."""
    return rf"\U{ord(character):08x}"
