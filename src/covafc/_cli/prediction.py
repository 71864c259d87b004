"""The result of `covafc predict`, and its summary and report."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Self

from covafc._audit.audit import Audit
from covafc._cli import files, summary
from covafc._cli.arguments import ReportArguments
from covafc._cli.console import Console
from covafc._preprocessing.data import PreprocessedData
from covafc._report import text
from covafc._report.inputs import ReportInputs
from covafc._segmenter.drift import Drift
from covafc._segmenter.segmenter import Segmenter
from covafc._table.table import TableSource
from covafc._utils.formatting import format_count
from covafc._utils.typing import BackendLabels


@dataclass(frozen=True, eq=False)
class Prediction:
    """The labels of one file, and their evaluation."""

    model: Segmenter
    table: TableSource
    data: PreprocessedData
    labels: BackendLabels
    audit: Audit
    drift: Drift | None
    stream_audit: Audit | None

    @classmethod
    def from_labels(
        cls,
        model: Segmenter,
        table: TableSource,
        data: PreprocessedData,
        labels: BackendLabels,
        stream_audit: Audit | None = None,
    ) -> Self:
        return cls(
            model, table, data, labels, model.audit(data, labels), model._compare_with_training(data), stream_audit
        )

    def write_report(self, output: ReportArguments, console: Console) -> list[str]:
        inputs = self.model, self.table, self.data, self.labels, self.drift, self.stream_audit
        return files.write_report(output, console, partial(ReportInputs.from_prediction, *inputs))

    def print_summary(self, console: Console, method: str, closing_lines: Iterable[str]) -> None:
        notes = [*self.table.source.notes, *text.describe_adjustments(self.data, self.model.preparation_)]
        if n_unseen_rows := self.model._count_unseen_cell_rows(self.data):
            notes.append(
                f"Rows with a combination of sensitive levels that is new, or was rare in the fit: {n_unseen_rows:,}."
            )
        console.print_lines(f"{format_count(self.table.n_rows, 'row')}, {method}.", *notes)
        summary.print_drift(console, self.drift)
        summary.print_metrics(console, self.audit, self.stream_audit)
        console.print_lines(*closing_lines, is_last=True)
