"""The input and output files of a command, and the checks that precede the computation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from covafc._cli.arguments import InputArguments, LabelArguments, ReportArguments, StreamArguments
lazy from covafc._cli.console import Console
lazy from covafc._io import ReadOptions, check_output_format, check_writable, read_table, write_table
lazy from covafc._io.discovery import find_files, is_directory_or_pattern, is_matched_by
lazy from covafc._io.formats import EXCEL_SUFFIXES, get_format_suffix
lazy from covafc._online.serialization import STATE_FORMAT
lazy from covafc._out_of_core import ChunkedTable, use_scheduler
lazy from covafc._report.inputs import ReportInputs
lazy from covafc._report.report import DEFAULT_HIDE_BELOW, Report
lazy from covafc._table.table import Table, TableSource
lazy from covafc._utils.formatting import quote_value
lazy from covafc._utils.messages import Message, Parameter
lazy from covafc._utils.typing import BackendLabels


def check_output_paths(
    input_paths: Iterable[Path | None], output_paths: Iterable[Path | None], state_path: Path | None = None
) -> None:
    """Raise a ValueError if an output is not writable, or is an input, another output or the state of a stream.

    `state_path` is the only output that may replace a state.
    """
    reserved_paths = dict.fromkeys(filter(None, input_paths), "an input, which is never overwritten")
    for path in filter(None, [*output_paths, state_path]):
        for reserved_path, reason in reserved_paths.items():
            if _is_same_file(path, reserved_path):
                raise ValueError(f"Cannot write {path}: it is {reason}. Choose another name.")
        if path is not state_path and STATE_FORMAT.matches_header(path):
            raise ValueError(f"Cannot write {path}: it is the state of a stream. Choose another name.")
        check_writable(path)
        reserved_paths[path] = "already another output"


def read_input(source: InputArguments, expected_columns: Sequence[str]) -> Table:
    """Read one file into memory. `expected_columns` guides the detection of the header."""
    return read_table(source.path, _make_read_options(source, expected_columns))


@contextmanager
def open_input(
    source: InputArguments,
    expected_columns: Sequence[str],
    console: Console,
    *,
    stream: StreamArguments,
    labels: LabelArguments,
    report: ReportArguments,
    device: str | None = None,
    model_path: Path | None = None,
) -> Iterator[TableSource]:
    """Yield the table to label, in memory or in chunks. A chunked table is valid only inside the context.

    Raises a ValueError if the outputs, including the model at `model_path`, cannot be written for this table.
    """
    with ExitStack() as resources:
        with console.show_progress(f"Reading {source.path.name}"):
            table: TableSource
            if stream.is_requested or is_directory_or_pattern(source.path):
                _check_streaming_support(labels, report, device)
                file_set = find_files(source.path)
                check_output_paths(file_set.paths, [labels.path, model_path])
                if labels.path and is_matched_by(labels.path, source.path):
                    raise ValueError(
                        f"Cannot write {labels.path}: the next run would read it as input. Choose another directory."
                    )
                parent_directory = stream.scratch_directory or (labels.path.parent if labels.path else Path())
                directory = resources.enter_context(
                    use_scheduler(stream.scheduler_address, parent_directory, file_set.paths)
                )
                table = ChunkedTable.from_files(file_set, _make_read_options(source, expected_columns), directory)
            else:
                table = read_input(source, expected_columns)
            _check_label_output(labels, table)
        yield table


def write_labels(output: LabelArguments, table: TableSource, labels: BackendLabels) -> str:
    """Write the labeled rows if an output path was given, and return a status line."""
    if not output.path:
        return Message(t"No rows were written; {Parameter('out')} names a file for them.")
    write_table(table.with_column(output.column_name, labels), output.path)
    return describe_label_output(output)


def describe_label_output(output: LabelArguments) -> str:
    return f"Wrote {quote_value(output.path)}, with the clusters in the column {quote_value(output.column_name)}."


def write_report(output: ReportArguments, console: Console, compute_inputs: Callable[[], ReportInputs]) -> list[str]:
    """Write the requested report files, and return their status lines. `compute_inputs` runs only if there are any."""
    if not output.paths:
        return []
    with console.show_progress("Building the report"):
        inputs = replace(compute_inputs(), source_name=output.source_name, command_line=output.command_line)
        report = Report(inputs, hide_below=DEFAULT_HIDE_BELOW if output.hide_below is None else output.hide_below)
        if output.html_path:
            report.to_html(output.html_path)
        if output.json_path:
            report.to_json(output.json_path)
    return [f"Wrote {quote_value(path)}." for path in output.paths]


def _is_same_file(first: Path, second: Path) -> bool:
    """Compare paths that may not exist yet. Symbolic and hard links equal their targets."""
    return first.resolve() == second.resolve() or (first.exists() and second.exists() and first.samefile(second))


def _make_read_options(source: InputArguments, expected_columns: Sequence[str]) -> ReadOptions:
    return ReadOptions(
        expected_columns=expected_columns,
        names=source.names,
        skip_footer=source.skip_footer,
        separator=source.separator,
        encoding=source.encoding,
        sheet=source.sheet,
    )


def _check_label_output(output: LabelArguments, table: TableSource) -> None:
    """Raise a ValueError if the label column already exists, or the output format cannot store `table`."""
    if not output.path:
        return
    if existing_columns := table.match_columns(output.column_name):
        raise ValueError(
            Message(
                t"{table.source.name} already has a column {quote_value(existing_columns[0])}, which is never "
                t"overwritten. Set {Parameter('label_column')} to another name."
            )
        )
    check_output_format(table, output.path)


def _check_streaming_support(labels: LabelArguments, report: ReportArguments, device: str | None) -> None:
    """Raise a ValueError if Dask is missing, or an option requires the complete table in memory."""
    if not all(map(find_spec, ["dask", "distributed"])):
        raise ValueError("Reading a directory, a pattern or a stream requires Dask. Run: pip install 'covafc[dask]'")
    for name, value in (("device", device), ("report", report.html_path), ("json", report.json_path)):
        if value:
            raise ValueError(
                Message(t"{Parameter(name)} requires all rows in memory. Use a single file that is not streamed.")
            )
    if labels.path and get_format_suffix(labels.path) in EXCEL_SUFFIXES:
        raise ValueError("A workbook cannot be written in chunks. Write CSV or Parquet instead.")
