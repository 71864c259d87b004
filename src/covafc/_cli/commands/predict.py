"""`covafc predict`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from covafc._cli import arguments, files
from covafc._cli.arguments import InputArguments, LabelArguments, ModelParameters, ReportArguments, StreamArguments
from covafc._cli.commands.base import ExitStatus
lazy from covafc._cli import summary
lazy from covafc._cli.console import Console
lazy from covafc._cli.prediction import Prediction
lazy from covafc._cli.stream_transaction import StreamTransaction, compute_input_digest, get_lock_path, open_stream
lazy from covafc._io.discovery import find_files, is_directory_or_pattern
lazy from covafc._online.serialization import RunRecord
lazy from covafc._preprocessing.data import PreprocessedData
lazy from covafc._segmenter.segmenter import Segmenter
lazy from covafc._table.table import TableSource
lazy from covafc._utils.formatting import quote_value
lazy from covafc._utils.messages import Message, Parameter, get_message
lazy from covafc._utils.typing import BackendLabels


@dataclass(frozen=True, kw_only=True)
class PredictCommand:
    """Assign the rows of a new file to the clusters of a saved model, within its targets."""

    name: ClassVar[str] = "predict"
    usage: ClassVar[str] = "covafc predict FILE --model FILE [--no-rebalance | --state FILE] [--out FILE] [options]"

    source: InputArguments
    stream: StreamArguments
    labels: LabelArguments
    report: ReportArguments
    parameters: ModelParameters
    model_path: Path
    rebalance: bool | None  # None rebalances without the size bounds that count rows.
    state_path: Path | None
    allow_duplicate: bool

    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        parser.add_argument(
            "--model", type=Path, required=True, metavar="FILE", help="a model from covafc cluster --save-model"
        )
        methods = parser.add_mutually_exclusive_group()
        methods.add_argument(
            "--rebalance",
            action=BooleanOptionalAction,
            help="satisfy the model's targets on this file (the default), or label each row on its own with no "
            "guarantee; cluster sizes in rows are enforced only with an explicit --rebalance",
        )
        methods.add_argument(
            "--state",
            type=Path,
            metavar="FILE",
            help="satisfy the targets over all rows of this run and of earlier runs with this file, which the first "
            "run creates; exit with status 3 if they are missed",
        )
        parser.add_argument(
            "--allow-duplicate", action="store_true", help="with --state, count an input again that it already has"
        )
        arguments.add_label_options(parser)
        arguments.add_report_options(parser)
        arguments.add_input_options(parser)
        arguments.add_stream_options(parser)

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        return cls(
            source=InputArguments.from_namespace(namespace),
            stream=StreamArguments.from_namespace(namespace),
            labels=LabelArguments.from_namespace(namespace),
            report=ReportArguments.from_namespace(namespace),
            parameters=arguments.extract_model_parameters(namespace),
            model_path=namespace.model,
            rebalance=namespace.rebalance,
            state_path=namespace.state,
            allow_duplicate=namespace.allow_duplicate,
        )

    def run_command(self, console: Console) -> ExitStatus:
        with console.show_progress("Starting"):
            output_paths = [self.labels.path, *self.report.paths, self.state_path and get_lock_path(self.state_path)]
            files.check_output_paths([self.source.path, self.model_path], output_paths, self.state_path)
            model = Segmenter.load(self.model_path).set_params(**self.parameters)
        notes = [] if self.rebalance is not None else _drop_row_count_bounds(model)
        if self.state_path is None:
            return self._label_batch(model, notes, console)
        if self.labels.path is None:
            raise ValueError(
                Message(t"{Parameter('state')} requires {Parameter('out')}, because a row is labeled only once.")
            )
        with open_stream(self.state_path, model, console) as transaction:
            return self._continue_stream(transaction, self.labels.path, notes, console)

    def _open_input(self, model: Segmenter, console: Console) -> AbstractContextManager[TableSource]:
        columns = model._get_expected_columns()
        return files.open_input(
            self.source, columns, console, stream=self.stream, labels=self.labels, report=self.report
        )

    def _label_batch(self, model: Segmenter, notes: list[str], console: Console) -> ExitStatus:
        with self._open_input(model, console) as table:
            with console.show_progress("Assigning"):
                data = model._prepare_with_attributes(table)
                labels = model.predict(data) if self.rebalance is False else _rebalance_rows(model, data)
                prediction = Prediction.from_labels(model, table, data, labels)
            with console.show_progress("Writing"):
                file_lines = [files.write_labels(self.labels, table, labels)]
            file_lines += prediction.write_report(self.report, console)
            method = "each assigned on its own" if self.rebalance is False else "rebalanced as one batch"
            status_lines = summary.describe_prediction_status(prediction.audit.summary)
            prediction.print_summary(console, method, [*status_lines, *notes, *file_lines])
        return ExitStatus.SUCCESS

    def _continue_stream(
        self, transaction: StreamTransaction, output_path: Path, notes: list[str], console: Console
    ) -> ExitStatus:
        path, assigner = self.source.path, transaction.assigner
        input_paths = find_files(path).paths if is_directory_or_pattern(path) else [path]
        digests = [compute_input_digest(input_path, self.source.sheet) for input_path in input_paths]
        if not self.allow_duplicate and (run := transaction.find_run(digests)):
            is_retry = run is transaction.runs[-1] and run["inputs"] == digests
            return self._report_duplicate(run, output_path, console, is_retry=is_retry)
        model, n_previous_misses = assigner._segmenter, assigner._state.totals.n_misses
        assert model is not None
        with self._open_input(model, console) as table:
            with console.show_progress("Assigning"):
                data = model._prepare_with_attributes(table)
                labels = assigner.assign_labels(data)
                stream_audit, n_misses = assigner.audit_, assigner._state.totals.n_misses - n_previous_misses
                prediction = Prediction.from_labels(model, table, data, labels, stream_audit)
            # The reports precede the commit, because a committed run cannot be repeated to write them.
            report_lines = prediction.write_report(self.report, console)
            with console.show_progress("Writing"):
                labeled_table = table.with_column(self.labels.column_name, labels)
                transaction.commit_run(labeled_table, output_path, digests, n_misses)
            file_lines = [files.describe_label_output(self.labels), f"Updated {quote_value(self.state_path)}."]
            status_lines = summary.describe_stream_status(stream_audit, n_misses)
            prediction.print_summary(
                console, "added to the stream", [*status_lines, *notes, *file_lines, *report_lines]
            )
        return _get_stream_status(n_misses)

    def _report_duplicate(self, run: RunRecord, output_path: Path, console: Console, *, is_retry: bool) -> ExitStatus:
        """Succeed for a retry of the last run whose output exists. Otherwise raise a ValueError."""
        source, state = quote_value(self.source.path), quote_value(self.state_path)
        if is_retry and output_path.exists() and output_path.resolve() == Path(run["output"]).resolve():
            console.print_lines(
                f"The last run already added {source} to {state}, and its labels are in {quote_value(output_path)}. "
                "No row was counted again, and no report was written.",
                is_last=True,
            )
            return _get_stream_status(run["n_misses"])
        raise ValueError(
            Message(
                t"{state} already counts rows of {source}: an earlier run read an identical file, and wrote its labels "
                t"to {run['output']}. Pass only new files, or {Parameter('allow_duplicate')} to count the rows again."
            )
        )


def _get_stream_status(n_misses: int) -> ExitStatus:
    return ExitStatus.AUDIT_FAILED if n_misses else ExitStatus.SUCCESS


def _drop_row_count_bounds(model: Segmenter) -> list[str]:
    """Remove the size bounds that count rows from `model`, and return a note if it had any."""
    targets = model._resolve_targets()
    if (relative_targets := targets.drop_row_count_bounds()) == targets:
        return []
    model.set_params(**relative_targets.to_parameters())
    return ["The model's cluster sizes in rows describe the training table, so they were not applied."]


def _rebalance_rows(model: Segmenter, data: PreprocessedData) -> BackendLabels:
    """Rebalance, and name the alternatives if this file cannot satisfy the targets."""
    try:
        return model.rebalance(data)
    except ValueError as error:
        raise ValueError(
            Message(
                t"{get_message(error)} Alternatively, {Parameter('state')} meets the targets over several files, and "
                t"{Parameter('no_rebalance')} labels the rows with no guarantee."
            )
        ) from error
