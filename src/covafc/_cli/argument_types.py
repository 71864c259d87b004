"""Parsers of option values, for the `type` parameter of argparse."""

import csv
import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Literal

MAX_SEED = 2**32 - 1  # The limit of `numpy.random.RandomState`.


def parse_names(text: str) -> list[str]:
    """Parse comma-separated names. A name that contains a comma must be in double quotes.

    >>> parse_names('sex, "city, state"')
    ['sex', 'city, state']
    """
    fields = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    if not (names := [field.strip() for field in fields if field.strip()]):
        raise ArgumentTypeError(f"expected one or more names, such as sex,race, got {text!r}")
    return names


def parse_non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"expected a non-negative integer, got {text!r}")
    return int(text)


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_non_negative_float(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text)) < math.inf:
            return value
    raise ArgumentTypeError(f"expected a finite, non-negative number, got {text!r}")


def parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_SEED:
        raise ArgumentTypeError(f"expected an integer from 0 to {MAX_SEED}, got {text!r}")
    return int(text)


def parse_fraction(text: str) -> float:
    """Parse a number from 0 to 1, or a percentage. Decimal arithmetic makes both forms give the same float.

    >>> parse_fraction("0.011"), parse_fraction("1.1%")
    (0.011, 0.011)
    """
    try:
        value = float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except InvalidOperation:
        value = math.nan
    if not 0 <= value <= 1:
        raise ArgumentTypeError(f"expected a fraction from 0 to 1, such as 0.05 or 5%, got {text!r}")
    return value


def parse_target(text: str) -> float | None:
    """Parse a fraction, or "none", which disables the target."""
    return None if text.lower() == "none" else parse_fraction(text)


def parse_balance(text: str) -> float | Literal["auto"] | None:
    """Parse a target, or "auto", which selects the default balance."""
    return "auto" if text.lower() == "auto" else parse_target(text)


def parse_cluster_size(text: str) -> int | float | None:
    """Parse a row count, a fraction of the rows, or "none"."""
    return parse_positive_int(text) if text.isdecimal() else parse_target(text)


def parse_bins(text: str) -> tuple[str, list[float]]:
    """Parse a column name and its bin edges.

    >>> parse_bins("age=25,40")
    ('age', [25.0, 40.0])
    """
    column_name, _, edges = text.rpartition("=")
    if column_name:
        with suppress(ValueError):
            return column_name, [float(edge) for edge in edges.split(",")]
    raise ArgumentTypeError(f"expected a column and its bin edges, such as age=25,40,65, got {text!r}")


def parse_separator(text: str) -> str:
    """Parse a field separator, which is one character or a name for the tab."""
    separator = "\t" if text in ("tab", "\\t") else text
    if len(separator) != 1 or separator in '"\r\n':
        raise ArgumentTypeError(f"expected one character or the word tab, got {text!r}")
    return separator


def make_list_parser[Item](parse_item: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    """Return a parser of comma-separated items."""
    return lambda text: [parse_item(item.strip()) for item in text.split(",")]
