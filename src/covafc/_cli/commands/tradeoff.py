"""`covafc tradeoff`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, Self, TypedDict, cast

from covafc._cli import arguments, files
from covafc._cli.argument_types import make_list_parser, parse_fraction, parse_positive_int
from covafc._cli.arguments import InputArguments, ModelParameters, ReportArguments
from covafc._cli.commands.base import ExitStatus
lazy from covafc._audit.text import describe_exclusions
lazy from covafc._cli import summary
lazy from covafc._cli.console import Console
lazy from covafc._report import text
lazy from covafc._report.builder import build_curve
lazy from covafc._report.inputs import ReportInputs
lazy from covafc._segmenter.segmenter import Segmenter
lazy from covafc._utils.formatting import format_count
lazy from covafc._utils.messages import Message, Parameter


class CurveParameters(TypedDict, total=False):
    """The parameters of `Segmenter.tradeoff` that were given on the command line."""

    measure: Literal["disparity", "gap"]
    targets: list[float]
    n_points: int


@dataclass(frozen=True, kw_only=True)
class TradeoffCommand:
    """Show the cost of successively tighter targets, for one or more numbers of clusters."""

    name: ClassVar[str] = "tradeoff"
    usage: ClassVar[str] = "covafc tradeoff FILE --sensitive COLUMNS [--clusters K,K,...] [--report FILE] [options]"

    source: InputArguments
    report: ReportArguments
    parameters: ModelParameters
    curve_parameters: CurveParameters
    cluster_counts: list[int] | None

    @staticmethod
    def add_options(parser: ArgumentParser) -> None:
        group = parser.add_argument_group("curve", argument_default=SUPPRESS)
        group.add_argument(
            "--clusters",
            dest="cluster_counts",
            type=make_list_parser(parse_positive_int),
            default=None,
            metavar="K,K,...",
            help="the number of clusters of each curve (default: 8)",
        )
        group.add_argument(
            "--measure", choices=["disparity", "gap"], help="the measure that the targets bound (default: disparity)"
        )
        group.add_argument(
            "--targets",
            type=make_list_parser(parse_fraction),
            metavar="FRACTIONS",
            help="such as 10%%,5%%,2%% (default: from plain K-means down to a disparity of 1%% or a gap of 0.002)",
        )
        group.add_argument(
            "--n-points",
            type=parse_positive_int,
            metavar="N",
            help="the number of points of a curve with default targets (default: 12)",
        )
        arguments.add_report_options(parser, describes_groups=False)
        arguments.add_group_options(parser, required=True)
        arguments.add_feature_options(parser)
        arguments.add_cluster_constraint_options(
            parser.add_argument_group("targets that apply at every point", argument_default=SUPPRESS)
        )
        arguments.add_solver_options(parser)
        arguments.add_input_options(parser)

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        curve_parameters = arguments.select_values(namespace, CurveParameters.__optional_keys__)
        return cls(
            source=InputArguments.from_namespace(namespace),
            report=ReportArguments.from_namespace(namespace),
            parameters=arguments.extract_model_parameters(namespace),
            curve_parameters=cast(CurveParameters, curve_parameters),
            cluster_counts=namespace.cluster_counts,
        )

    def run_command(self, console: Console) -> ExitStatus:
        with console.show_progress(f"Reading {self.source.path.name}"):
            files.check_output_paths([self.source.path], self.report.paths)
            model = Segmenter(**self.parameters)
            table = files.read_input(self.source, model._get_expected_columns())
        with console.show_progress("Clustering"):
            curve = model.tradeoff(table, n_clusters=self.cluster_counts, **self.curve_parameters)
        compute_inputs = partial(ReportInputs.from_tradeoff, curve, table.source.notes)
        file_lines = files.write_report(self.report, console, compute_inputs)

        console.print_lines(f"{format_count(table.n_rows, 'row')}.", *table.source.notes)
        summary.print_treatments(console, curve.points[0].model.preparation_)
        console.print_table(text.CURVE_HEADERS, text.format_curve_rows(build_curve(curve)))
        target_parameter = Parameter(f"max_{curve.measure}")
        hint = Message(t"To cluster at a target, give covafc cluster {Parameter('n_clusters')} and {target_parameter}.")
        audit = curve.points[0].audit
        notes = [
            *text.describe_curve_balance(curve.measure, model.min_balance),
            *describe_exclusions(audit.targets, audit.scope),
        ]
        console.print_lines(*notes, hint, *file_lines, is_last=True)
        return ExitStatus.SUCCESS
