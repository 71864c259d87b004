"""`covafc audit`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

from covafc._cli import arguments, files
from covafc._cli.arguments import InputArguments, ModelParameters, ReportArguments
from covafc._cli.commands.base import ExitStatus
lazy from covafc._audit.audit import Audit, audit
lazy from covafc._cli import summary
lazy from covafc._cli.console import Console
lazy from covafc._preprocessing.labeled_table import LabeledTable
lazy from covafc._preprocessing.options import ColumnOptions
lazy from covafc._report.inputs import ReportInputs

_TARGET_NAMES = ("max_disparity", "max_gap", "min_balance", "min_cluster_size", "max_cluster_size")


@dataclass(frozen=True, kw_only=True)
class AuditCommand:
    """Measure how evenly each group is distributed over the clusters in a labeled file."""

    name: ClassVar[str] = "audit"
    usage: ClassVar[str] = "covafc audit FILE --labels COLUMN --sensitive COLUMNS [--max-disparity FRACTION] [options]"

    source: InputArguments
    report: ReportArguments
    parameters: ModelParameters
    label_column: str

    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        parser.add_argument("--labels", required=True, metavar="COLUMN", help="the column of cluster labels")
        arguments.add_group_options(parser, required=True)
        group = parser.add_argument_group("features", argument_default=SUPPRESS)
        arguments.add_columns_option(group, "--features", "describe each cluster in the report by these columns")
        arguments.add_columns_option(group, "--categorical", "read these columns as categories")
        arguments.add_target_options(
            parser,
            f"With a target, the exit status is {ExitStatus.AUDIT_FAILED} if it is missed or if no group is large "
            "enough to judge.",
        )
        arguments.add_report_options(parser)
        arguments.add_input_options(parser)

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        return cls(
            source=InputArguments.from_namespace(namespace),
            report=ReportArguments.from_namespace(namespace),
            parameters=arguments.extract_model_parameters(namespace),
            label_column=namespace.labels,
        )

    @property
    def has_explicit_target(self) -> bool:
        return any(self.parameters.get(name) not in (None, "auto") for name in _TARGET_NAMES)

    def run_command(self, console: Console) -> ExitStatus:
        with console.show_progress(f"Reading {self.source.path.name}"):
            files.check_output_paths([self.source.path], self.report.paths)
            table = files.read_input(self.source, [self.label_column, *self.parameters["sensitive"]])
            options = self._make_column_options()
            labeled_table = LabeledTable.from_table(table, self.label_column, options)
        with console.show_progress("Counting"):
            result = self._audit_labels(labeled_table)
            is_passed = result.meets_targets and result.can_judge

        # In the report format, the settings of an audit always include the two parse options.
        settings = {"labels": self.label_column, "decimal": None, "date_order": None, **self.parameters}
        compute_inputs = partial(ReportInputs.from_labeled_table, result, labeled_table, table, options, settings)
        file_lines = files.write_report(self.report, console, compute_inputs)

        console.print_lines(summary.describe_dimensions(result.summary), *table.source.notes)
        summary.print_metrics(console, result)
        summary.print_worst_groups(console, result)
        console.print_lines(*summary.describe_audit_status(result), *file_lines, is_last=True)
        return ExitStatus.AUDIT_FAILED if self.has_explicit_target and not is_passed else ExitStatus.SUCCESS

    def _make_column_options(self) -> ColumnOptions:
        return ColumnOptions(
            sensitive=self.parameters["sensitive"],
            features=self.parameters.get("features"),
            categorical=self.parameters.get("categorical"),
            bins=self.parameters.get("bins"),
            weights=self.parameters.get("weights"),
            missing=self.parameters.get("missing"),
            decimal=self.parameters.get("decimal"),
            date_order=self.parameters.get("date_order"),
        )

    def _audit_labels(self, labeled_table: LabeledTable) -> Audit:
        """Audit against the explicit targets, and a disparity's default balance. Without any, use the defaults."""
        attributes = labeled_table.data.attributes
        assert attributes is not None  # --sensitive is required.
        return audit(
            labeled_table.labels,
            sensitive_features=attributes,
            sample_weight=labeled_table.data.weights,
            marginals=self.parameters.get("marginals", 1),
            max_disparity=self.parameters.get("max_disparity", None if self.has_explicit_target else "auto"),
            max_gap=self.parameters.get("max_gap"),
            min_balance=self.parameters.get("min_balance", "auto"),
            min_cluster_size=self.parameters.get("min_cluster_size"),
            max_cluster_size=self.parameters.get("max_cluster_size"),
        )
