"""`covafc cluster`."""

import warnings
from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

from covafc._cli import arguments, files
from covafc._cli.argument_types import parse_non_negative_float, parse_positive_int
from covafc._cli.arguments import InputArguments, LabelArguments, ModelParameters, ReportArguments, StreamArguments
from covafc._cli.commands.base import ExitStatus
lazy from covafc._cli import summary
lazy from covafc._cli.console import Console
lazy from covafc._estimators.fair_kmeans import FairKMeans
lazy from covafc._fairness.targets import Targets
lazy from covafc._inspection.baseline import fit_baseline
lazy from covafc._io.discovery import is_directory_or_pattern
lazy from covafc._preprocessing.data import PreprocessedData
lazy from covafc._preprocessing.options import ColumnOptions
lazy from covafc._report import text
lazy from covafc._report.inputs import ReportInputs
lazy from covafc._segmenter.penalty_segmenter import PenaltySegmenter
lazy from covafc._segmenter.segmenter import Segmenter
lazy from covafc._table.table import TableSource
lazy from covafc._utils.formatting import format_count, quote_value
lazy from covafc._utils.messages import Message, Parameter
lazy from covafc.exceptions import PredictWarning

# These column options describe the text of one file, so they may differ from those of a saved model.
_PARSING_PARAMETERS = {"missing", "decimal", "date_order"}


@dataclass(frozen=True, kw_only=True)
class ClusterCommand:
    """Cluster the rows of a file fairly, and compare the result with plain K-means."""

    name: ClassVar[str] = "cluster"
    usage: ClassVar[str] = "covafc cluster FILE --sensitive COLUMNS [--clusters K] [--out FILE] [options]"

    source: InputArguments
    stream: StreamArguments
    labels: LabelArguments
    report: ReportArguments
    parameters: ModelParameters
    alpha: float | None
    initial_model_path: Path | None
    output_model_path: Path | None

    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        parser.add_argument(
            "--clusters",
            dest="n_clusters",
            type=parse_positive_int,
            default=SUPPRESS,
            metavar="K",
            help="the number of clusters (default: 8)",
        )
        arguments.add_label_options(parser)
        parser.add_argument(
            "--save-model", type=Path, metavar="FILE", help="save the model as JSON, for covafc predict"
        )
        parser.add_argument(
            "--init-model", type=Path, metavar="FILE", help="start from a saved model, and keep its cluster numbers"
        )
        arguments.add_report_options(parser)
        arguments.add_group_options(parser)
        arguments.add_feature_options(parser)
        arguments.add_target_options(parser)
        parser.add_argument_group("the COVA-FC penalty, in place of targets").add_argument(
            "--alpha",
            type=parse_non_negative_float,
            metavar="A",
            help="minimize the cost plus A times the gap, with no guarantee; try five times the cost of plain K-means",
        )
        arguments.add_solver_options(parser)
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
            alpha=namespace.alpha,
            initial_model_path=namespace.init_model,
            output_model_path=namespace.save_model,
        )

    def run_command(self, console: Console) -> ExitStatus:
        with console.show_progress("Starting"):
            output_paths = [self.labels.path, *self.report.paths]
            files.check_output_paths([self.source.path], [*output_paths, self.output_model_path])
            files.check_output_paths([self.initial_model_path], output_paths)  # The model may be updated in place.
            model = self._create_model()
        with files.open_input(
            self.source,
            model._get_expected_columns(),
            console,
            stream=self.stream,
            labels=self.labels,
            report=self.report,
            device=self.parameters.get("device"),
            model_path=self.output_model_path,
        ) as table:
            self._cluster_table(model, table, console)
        return ExitStatus.SUCCESS

    def _create_model(self) -> Segmenter:
        """Return a new model, or the initial model with the parameters of the command line."""
        if self.alpha is not None:
            self._check_penalty_options()
            return PenaltySegmenter(alpha=self.alpha, **self.parameters)
        if not self.initial_model_path:
            return Segmenter(**self.parameters)
        model = Segmenter.load(self.initial_model_path)
        saved_parameters = model.get_params()
        fixed_names = {"n_clusters", *(field.name for field in fields(ColumnOptions))} - _PARSING_PARAMETERS
        for name, value in self.parameters.items():
            # A model that was saved from Python may name one column without a list.
            if name in fixed_names and value not in (saved_parameters[name], [saved_parameters[name]]):
                raise ValueError(
                    Message(
                        t"{Parameter(name)} differs from the model in {quote_value(self.initial_model_path)}, whose "
                        t"centers require its own columns and number of clusters. Omit either {Parameter(name)} or "
                        t"{Parameter('init_model')}."
                    )
                )
        return model.set_params(**self.parameters)

    def _check_penalty_options(self) -> None:
        """Raise a ValueError if an option is missing, or does not apply with `--alpha`."""
        alpha = Parameter("alpha")
        if "sensitive" not in self.parameters:
            raise ValueError(Message(t"{alpha} requires {Parameter('sensitive')}: the columns that define the groups."))
        conflicts = [field.name for field in fields(Targets) if field.name in self.parameters]
        conflicts += ["save_model"] * bool(self.output_model_path) + ["init_model"] * bool(self.initial_model_path)
        if conflicts:
            raise ValueError(
                Message(
                    t"{alpha} cannot be combined with {Parameter(conflicts[0])}: its penalty replaces the targets, and "
                    t"its model cannot be saved. Omit {alpha}, and use {Parameter('max_gap')} to bound the same gap."
                )
            )
        if self.stream.is_requested or is_directory_or_pattern(self.source.path):
            raise ValueError(
                Message(t"{alpha} requires a single file that is read into memory. Use {Parameter('max_gap')} instead.")
            )

    def _cluster_table(self, model: Segmenter, table: TableSource, console: Console) -> None:
        """Fit `model` and the baseline, write the output files, and print the summary."""
        # A PredictWarning concerns only `covafc predict --no-rebalance`, so the summary states it in those terms.
        with console.show_progress("Clustering"), warnings.catch_warnings(action="ignore", category=PredictWarning):
            if self.initial_model_path:
                data, n_moved_rows = _refit_model(model, table)
            else:
                data = model._fit_prepare(table)
        if self.output_model_path:
            model._check_can_save()
        with console.show_progress("Fitting plain K-means for comparison"):
            baseline = fit_baseline(model.estimator_, data.features, data.weights)
        with console.show_progress("Writing"):
            file_lines = [files.write_labels(self.labels, table, model.labels_)]
            if self.output_model_path:
                model.save(self.output_model_path)
                file_lines.append(f"Saved the model as {quote_value(self.output_model_path)}.")
                file_lines += summary.describe_predict_budget_use(model.estimator_.predict_audit_)
        compute_inputs = partial(ReportInputs.from_fit, model, table, data, baseline)
        file_lines += files.write_report(self.report, console, compute_inputs)

        console.print_lines(
            f"{format_count(table.n_rows, 'row')} in {format_count(model.n_clusters, 'cluster')}.", *table.source.notes
        )
        if self.initial_model_path:
            console.print_lines(
                f"{format_count(n_moved_rows, 'row')} ({n_moved_rows / table.n_rows:.1%}) moved from where "
                f"{quote_value(self.initial_model_path)} puts them.",
                *text.describe_adjustments(data, model.preparation_),
            )
        else:
            summary.print_treatments(console, model.preparation_)
        _print_comparison(console, model, baseline, data)
        if self.alpha is not None:
            console.print_lines(text.describe_penalty(self.alpha), *file_lines, is_last=True)
        else:
            console.print_lines(*summary.describe_guarantee(model.audit_.summary), *file_lines, is_last=True)


def _refit_model(model: Segmenter, table: TableSource) -> tuple[PreprocessedData, int]:
    """Refit a loaded model, and return the encoded rows and the number of rows that changed cluster."""
    data = model.prepare(table)
    previous_labels = model.predict(data)
    return data, int((model.refit(data).labels_ != previous_labels).sum())


def _print_comparison(console: Console, model: Segmenter, baseline: FairKMeans, data: PreprocessedData) -> None:
    """Print the cost and the fairness metrics of the baseline and of the model side by side."""
    inertia, total_weight = model.estimator_.inertia_, model.audit_.table.total_weight
    increase = f" ({inertia / baseline.inertia_ - 1:+.1%})" if baseline.inertia_ > 0 else ""
    rows = [["Cost", f"{baseline.inertia_ / total_weight:.4g}", f"{inertia / total_weight:.4g}{increase}"]]
    baseline_metrics = summary.format_metrics(model.audit(data, baseline.labels_))
    rows += [[name, baseline_metrics[name], value] for name, value in summary.format_metrics(model.audit_).items()]
    console.print_table(["", "Plain K-means", "covafc"], rows)
