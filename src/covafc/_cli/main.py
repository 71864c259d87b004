"""The entry point: parse the arguments, run a command, and convert its errors to messages."""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import metadata

from covafc._cli.commands.audit import AuditCommand
from covafc._cli.commands.base import Command, ExitStatus
from covafc._cli.commands.cluster import ClusterCommand
from covafc._cli.commands.predict import PredictCommand
from covafc._cli.commands.tradeoff import TradeoffCommand
lazy from covafc._cli.console import Console
lazy from covafc._utils.messages import Message, Parameter, get_message

COMMANDS: list[type[Command]] = [ClusterCommand, PredictCommand, AuditCommand, TradeoffCommand]


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="covafc",
        description="Split the rows of a table into clusters over which every sensitive group is distributed alike.",
        epilog="Example: covafc cluster people.csv --sensitive sex,race --clusters 6 --out segments.csv",
    )
    parser.add_argument("--version", action="version", version=f"covafc {metadata.version('covafc')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command_class in COMMANDS:
        subparser = subparsers.add_parser(
            command_class.name,
            help=command_class.__doc__,
            description=command_class.__doc__,
            usage=command_class.usage,
            allow_abbrev=False,  # A new option could make an abbreviation in a user's script ambiguous.
        )
        command_class.add_options(subparser)
        subparser.add_argument("--debug", action="store_true", help="show the Python traceback of an error")
        subparser.set_defaults(command_class=command_class)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default that of the process, and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    namespace = build_parser().parse_args(argv, Namespace(command_line=shlex.join(["covafc", *argv])))
    command: Command = namespace.command_class.from_namespace(namespace)
    console = Console()
    try:
        with console.capture_diagnostics():
            return command.run_command(console)
    except (ValueError, OSError, MemoryError, KeyboardInterrupt) as error:
        if namespace.debug:
            raise
        console.print_error(_describe_error(error))
        return ExitStatus.INTERRUPTED if isinstance(error, KeyboardInterrupt) else ExitStatus.ERROR


def _describe_error(error: BaseException) -> str:
    match error:
        case KeyboardInterrupt():
            return "Interrupted."
        case MemoryError():
            return Message(t"Out of memory. Use {Parameter('stream')}, or select fewer {Parameter('features')}.")
        case OSError() if error.filename:
            return f"{error.filename}: {error.strerror}."
        case _:
            return get_message(error)
