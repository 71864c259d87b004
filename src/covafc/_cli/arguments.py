"""The options that several commands share, and the records into which they are parsed.

An option for a library parameter has that parameter's name as its `dest`, and `SUPPRESS` as its default. The library
then defines each default once, and a saved model keeps every setting that the command line omits.
"""

from argparse import SUPPRESS, ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, cast

from covafc._cli.argument_types import (
    parse_balance,
    parse_bins,
    parse_cluster_size,
    parse_names,
    parse_non_negative_int,
    parse_positive_int,
    parse_seed,
    parse_separator,
    parse_target,
)


class ModelParameters(TypedDict, total=False):
    """The parameters of `Segmenter` that were given on the command line."""

    n_clusters: int
    sensitive: list[str]
    features: list[str]
    ignore: list[str]
    numeric: list[str]
    categorical: list[str]
    dates: list[str]
    bins: dict[str, list[float]]
    weights: str
    scale: Literal["robust", "standard", "none"]
    missing: list[str]
    decimal: str
    date_order: str
    max_disparity: float | None
    max_gap: float | None
    marginals: int
    min_balance: float | Literal["auto"] | None
    min_cluster_size: float | None
    max_cluster_size: float | None
    n_init: int
    random_state: int
    device: str


@dataclass(frozen=True, kw_only=True)
class InputArguments:
    """The values of `add_input_options` that locate and decode the table."""

    path: Path
    names: list[str] | None
    skip_footer: int | None
    sheet: str | None
    separator: str | None
    encoding: str | None

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        return cls(
            path=namespace.file,
            names=namespace.names,
            skip_footer=namespace.skip_footer,
            sheet=namespace.sheet,
            separator=namespace.separator,
            encoding=namespace.encoding,
        )


@dataclass(frozen=True, kw_only=True)
class StreamArguments:
    """The values of `add_stream_options`."""

    is_requested: bool  # Each of the three options implies streaming.
    scheduler_address: str | None
    scratch_directory: Path | None

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        return cls(
            is_requested=bool(namespace.stream or namespace.scheduler or namespace.scratch),
            scheduler_address=namespace.scheduler,
            scratch_directory=namespace.scratch,
        )


@dataclass(frozen=True, kw_only=True)
class LabelArguments:
    """The values of `add_label_options`."""

    path: Path | None
    column_name: str

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        return cls(path=namespace.out, column_name=namespace.label_column)


@dataclass(frozen=True, kw_only=True)
class ReportArguments:
    """The values of `add_report_options`, and the provenance that a report records."""

    html_path: Path | None
    json_path: Path | None
    hide_below: int | None  # None selects the library's default.
    source_name: str
    command_line: str

    @classmethod
    def from_namespace(cls, namespace: Namespace) -> Self:
        return cls(
            html_path=namespace.report,
            json_path=namespace.json,
            hide_below=getattr(namespace, "hide_below", None),
            source_name=namespace.file.name,
            command_line=namespace.command_line,
        )

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.html_path, self.json_path) if path]


def select_values(namespace: Namespace, names: Collection[str]) -> dict[str, Any]:
    """Return the values of those options in `names` that were given. Their types are those of the option parsers."""
    return {name: value for name, value in vars(namespace).items() if name in names}


def extract_model_parameters(namespace: Namespace) -> ModelParameters:
    parameters = select_values(namespace, ModelParameters.__optional_keys__)
    if "bins" in parameters:
        parameters["bins"] = dict(parameters["bins"])
    return cast(ModelParameters, parameters)


def add_columns_option(group: _ActionsContainer, option: str, description: str, *, required: bool = False) -> None:
    """Add a repeatable option that takes comma-separated column names."""
    group.add_argument(
        option, type=parse_names, action="extend", metavar="COLUMNS", required=required, help=description
    )


def add_input_options(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV or TSV (also gzipped), Parquet or xlsx")
    group = parser.add_argument_group("input format", "These are needed only if an error message asks for them.")
    add_columns_option(group, "--names", "the column names of a file without a header")
    group.add_argument(
        "--skip-footer", type=parse_non_negative_int, metavar="ROWS", help="drop the last rows, such as a total"
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    group.add_argument("--separator", type=parse_separator, metavar="CHAR", help="the field separator of a text file")
    group.add_argument("--encoding", metavar="NAME", help="the encoding of a text file, such as cp1250")
    group.add_argument(
        "--decimal",
        choices=[".", ","],
        default=SUPPRESS,
        metavar="MARK",
        help="the decimal mark (. or ,) of ambiguous numbers such as 1.234",
    )
    group.add_argument(
        "--date-order",
        choices=["dmy", "mdy"],
        default=SUPPRESS,
        help="the field order of ambiguous dates such as 01/02/2024",
    )
    group.add_argument(
        "--missing",
        type=parse_names,
        action="extend",
        default=SUPPRESS,
        metavar="WORDS",
        help="texts that denote a missing value, in addition to an empty cell, n/a and ?",
    )


def add_stream_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "data larger than memory",
        "FILE may be a directory, or a quoted pattern such as 'sales/*.parquet'. These are read in chunks.",
    )
    group.add_argument("--stream", action="store_true", help="read a single file in chunks too")
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://head:8786")
    group.add_argument(
        "--scratch",
        type=Path,
        metavar="DIRECTORY",
        help="the location of temporary files (default: the directory of --out, or else the working directory)",
    )


def add_label_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the input rows with their cluster labels: .csv, .tsv, .csv.gz, .parquet or .xlsx",
    )
    parser.add_argument(
        "--label-column", default="cluster", metavar="NAME", help="the name of the new column (default: cluster)"
    )


def add_report_options(parser: ArgumentParser, *, describes_groups: bool = True) -> None:
    group = parser.add_argument_group("report", "Neither file contains any input rows.")
    group.add_argument("--report", type=Path, metavar="FILE", help="write a self-contained HTML page")
    group.add_argument("--json", type=Path, metavar="FILE", help="write the same results as JSON")
    if describes_groups:
        group.add_argument(
            "--hide-below",
            type=parse_non_negative_int,
            metavar="N",
            help="suppress the breakdown of groups and segments of fewer than N people (default: 5)",
        )


def add_group_options(parser: ArgumentParser, *, required: bool = False) -> None:
    group = parser.add_argument_group("sensitive groups", argument_default=SUPPRESS)
    add_columns_option(group, "--sensitive", "the sensitive columns, such as sex,race", required=required)
    group.add_argument(
        "--bins",
        type=parse_bins,
        action="append",
        metavar="COLUMN=EDGES",
        help="bin a numeric sensitive column, as in age=25,40,65; may be repeated",
    )
    group.add_argument(
        "--marginals",
        type=parse_non_negative_int,
        metavar="N",
        help="the groups are the combinations of all sensitive columns, and of up to N of them (default: 1)",
    )
    group.add_argument("--weights", metavar="COLUMN", help="the column of sample weights, such as survey weights")


def add_feature_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("features", argument_default=SUPPRESS)
    add_columns_option(group, "--features", "use only these columns (default: all others, except IDs and free text)")
    add_columns_option(group, "--ignore", "exclude these columns")
    add_columns_option(group, "--numeric", "read these columns as numbers")
    add_columns_option(group, "--categorical", "read these columns as categories")
    add_columns_option(group, "--dates", "read these columns as dates")
    group.add_argument(
        "--scale",
        choices=["robust", "standard", "none"],
        help="z-scores with clipped outliers (robust, the default), z-scores, or unscaled values",
    )


def add_target_options(parser: ArgumentParser, extra_description: str = "") -> None:
    description = f"Write a fraction as 0.05 or 5%. The value none disables a target. {extra_description}"
    group = parser.add_argument_group("targets", description, argument_default=SUPPRESS)
    group.add_argument(
        "--max-disparity",
        type=parse_target,
        metavar="FRACTION",
        help="the largest fraction of any group that would have to change cluster for the group to be distributed "
        "like the population (default: 5%%, or none with --max-gap)",
    )
    group.add_argument(
        "--max-gap",
        type=parse_target,
        metavar="FRACTION",
        help="the largest imbalance of any group, as a fraction of all rows",
    )
    add_cluster_constraint_options(group)


def add_cluster_constraint_options(group: _ActionsContainer) -> None:
    """Add the targets on the composition and the size of each cluster."""
    group.add_argument(
        "--min-balance",
        type=parse_balance,
        metavar="FRACTION",
        help="each cluster contains between this factor and its inverse times its proportional count of each group; "
        "none disables it (default: auto, which applies with a disparity target: 0.8 to 1.25 times, give or take "
        "5 rows, and looser above a disparity of 5%%)",
    )
    for option, bound in (("--min-cluster-size", "minimum"), ("--max-cluster-size", "maximum")):
        group.add_argument(
            option, type=parse_cluster_size, metavar="SIZE", help=f"the {bound} size, in rows or as a fraction"
        )


def add_solver_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("solver", argument_default=SUPPRESS)
    group.add_argument("--seed", dest="random_state", type=parse_seed, metavar="N", help="the random seed (default: 0)")
    group.add_argument(
        "--n-init",
        type=parse_positive_int,
        metavar="N",
        help="the number of initializations (default: 5, followed by 10 trials that each move one center)",
    )
    group.add_argument("--device", metavar="NAME", help="a PyTorch device, such as cuda (default: the CPU)")
