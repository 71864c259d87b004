"""Formatting of values for messages and reports."""

import math
from collections.abc import Sequence

MAX_QUOTED_LENGTH = 60


def quote_value(value: object) -> str:
    """Quote a user's value, truncated and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 3] + "...")


def quote_values(values: Sequence[object], limit: int = 12) -> str:
    """Quote the first `limit` values, and count the rest.

    >>> quote_values(["a", "b", "c"], limit=2)
    "'a', 'b' and 1 more"
    """
    suffix = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(map(quote_value, values[:limit])) + suffix


def format_count(count: int, noun: str) -> str:
    """Format a count with a regular singular or plural noun.

    >>> format_count(1, "row"), format_count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_percent(fraction: float | None, spec: str = ".1%") -> str:
    """Format a fraction as a percentage, or as a dash if it is None or NaN."""
    return "-" if fraction is None or math.isnan(fraction) else format(fraction, spec)
