"""Progress messages of a fit."""

import logging
import sys
from collections.abc import Callable

type ProgressCallback = Callable[[str], None]


def log_progress(message: str) -> None:
    """Send `message` to the logger "covafc" at level INFO."""
    logging.getLogger("covafc").info(message)


def print_progress(message: str) -> None:
    """Log `message`, and also print it to standard error."""
    log_progress(message)
    print(message, file=sys.stderr)
