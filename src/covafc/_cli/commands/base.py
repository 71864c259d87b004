"""The interface of a subcommand."""

from argparse import ArgumentParser, Namespace
from enum import IntEnum
from typing import ClassVar, Protocol, Self

lazy from covafc._cli.console import Console


class ExitStatus(IntEnum):
    """The documented exit statuses. In addition, argparse exits with 2 for invalid arguments."""

    SUCCESS = 0
    ERROR = 1
    AUDIT_FAILED = 3
    INTERRUPTED = 130  # 128 + SIGINT, as shells report it.


class Command(Protocol):
    """A subcommand with its parsed arguments. The class docstring is its description in `--help`."""

    name: ClassVar[str]
    usage: ClassVar[str]

    @staticmethod
    def add_options(parser: ArgumentParser) -> None: ...

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self: ...

    def run_command(self, console: Console) -> ExitStatus:
        """Run the command. Invalid input raises a ValueError or an OSError."""
