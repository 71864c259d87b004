"""Terminal output. Results go to standard output, and progress, warnings and errors to standard error."""

import io
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import override

import rich.console
from rich import box
from rich.status import Status
from rich.table import Column, Table
from rich.text import Text

from covafc._utils.messages import Message, Parameter, get_message

PIPE_WIDTH_COLUMNS = 200  # A pipe has no width, and wrapped table rows would defeat grep.

# Any other option is the parameter's name with hyphens.
_OPTION_BY_PARAMETER = {
    "n_clusters": "--clusters",
    "random_state": "--seed",
    "sample_weight": "--weights",
    "sensitive_features": "--sensitive",
}


class Console(logging.Handler):
    """The only writer to the terminal. It never interprets text as markup or as control sequences."""

    def __init__(self) -> None:
        super().__init__()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._stdout = rich.console.Console(width=None if sys.stdout.isatty() else PIPE_WIDTH_COLUMNS)
        self._stderr = rich.console.Console(stderr=True)
        self._spinner: Status | None = None
        self._task_name = ""

    def print_lines(self, *lines: str, is_last: bool = False) -> None:
        """Print a paragraph, followed by a blank line unless it ends the output."""
        for line in lines:
            self._stdout.print(_make_text(line), soft_wrap=not self._stdout.is_terminal)
        if not is_last:
            self._stdout.print()

    def print_table(self, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        columns = [Column(_make_text(header), overflow="fold") for header in headers]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*map(_make_text, row))
        self._stdout.print(table)
        self._stdout.print()

    def print_error(self, message: str) -> None:
        self._print_diagnostic(Text("error: ", "bold red"), message)

    @contextmanager
    def show_progress(self, task_name: str) -> Iterator[None]:
        """Show a spinner with the library's progress messages, if standard error is a terminal."""
        if not sys.stderr.isatty():
            yield
            return
        self._task_name = task_name
        try:
            with self._stderr.status(_make_text(task_name)) as self._spinner:
                yield
        finally:
            self._spinner = None

    @contextmanager
    def capture_diagnostics(self) -> Iterator[None]:
        """Display Python warnings and the records of the logger "covafc" on this console."""
        logger = logging.getLogger("covafc")
        previous_level = logger.level
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = self._show_warning
                yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(previous_level)

    @override
    def emit(self, record: logging.LogRecord) -> None:
        message = record.msg if isinstance(record.msg, Message) else record.getMessage()
        if record.levelno >= logging.WARNING:
            self._print_diagnostic(Text(), message)
        elif self._spinner:
            self._spinner.update(_make_text(Message(self._task_name, ": ", message)))

    def _show_warning(self, message: Warning | str, *_args: object, **_kwargs: object) -> None:
        """Replace `warnings.showwarning`, omitting the category and the source location."""
        text = get_message(message) if isinstance(message, Warning) else message
        self._print_diagnostic(Text("warning: ", "bold yellow"), text)

    def _print_diagnostic(self, prefix: Text, message: str) -> None:
        self._stderr.print(Text.assemble(prefix, _make_text(message)), soft_wrap=True)


def _make_text(message: str) -> Text:
    r"""Render the marked parameters as options, and escape the control characters.

    >>> print(_make_text(Message(t"max_gap.csv\a violates {Parameter('max_gap', 0.1)}.")))
    max_gap.csv\x07 violates --max-gap=0.1.
    """
    text = Message(message).render_text(_format_option)
    return Text("".join(character if character.isprintable() else repr(character)[1:-1] for character in text))


def _format_option(parameter: Parameter) -> str:
    option = _OPTION_BY_PARAMETER.get(parameter.name, "--" + parameter.name.replace("_", "-"))
    return f"{option}={parameter.value}" if parameter.has_value else option
