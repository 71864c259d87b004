"""The results of a run, before any suppression."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from covafc._audit.audit import Audit
from covafc._audit.counting import build_contingency_table
from covafc._estimators.base import BaseFairClusterer
from covafc._estimators.fair_kmeans import FairKMeans
from covafc._estimators.problem import validate_features
from covafc._inspection.baseline import align_labels, fit_baseline
from covafc._inspection.burden import Burden, who_pays
from covafc._inspection.features import FeatureColumn, MatrixColumns
from covafc._inspection.tradeoff import Tradeoff
from covafc._preprocessing.data import PreprocessedData
from covafc._preprocessing.labeled_table import LabeledTable
from covafc._preprocessing.options import ColumnOptions
from covafc._preprocessing.treatments import Treatment
from covafc._report.schema import ReportKind
from covafc._report.text import describe_adjustments
from covafc._segmenter.drift import Drift
from covafc._segmenter.segmenter import Segmenter
from covafc._table.table import Table, TableSource
from covafc._utils.typing import FeatureMatrix, FloatArray, IntArray, Labels, SampleWeight, SensitiveFeatures
from covafc._utils.validation import check_labels, check_sample_weight, is_dask_collection, move_to_host


@dataclass(frozen=True, eq=False, kw_only=True)
class RowData:
    """The row-level data from which cluster profiles and proxy features are computed."""

    feature_columns: Iterable[FeatureColumn]  # Iterated more than once.
    cluster_indices: IntArray  # Indices into `Audit.clusters`.
    attributes: SensitiveFeatures | None
    weights: FloatArray | None


@dataclass(frozen=True, eq=False)
class Baseline:
    """The result of unconstrained K-means, with its clusters numbered to match the model's."""

    audit: Audit
    cost: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ReportInputs:
    """The data of one report. A field that does not apply to `kind` is None or empty, and its section is omitted."""

    kind: ReportKind
    audit: Audit  # For a trade-off, the audit of its first point.
    cost: float | None = None  # The mean squared distance of a row to its center.
    baseline: Baseline | None = None
    burden: Burden | None = None
    rows: RowData | None = None
    curve: Tradeoff | None = None
    drift: Drift | None = None
    stream_audit: Audit | None = None  # Of all rows of the stream that these rows joined.
    treatments: Mapping[str, Treatment] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)
    notes: Sequence[str] = ()
    source_name: str | None = None
    command_line: str | None = None

    @classmethod
    def from_fit(cls, model: Segmenter, table: TableSource, data: PreprocessedData, baseline: FairKMeans) -> Self:
        """Collect the results of `model` on its training rows."""
        baseline_labels = align_labels(np.asarray(baseline.labels_), np.asarray(model.labels_), baseline.n_clusters)
        inputs = cls._from_segmenter(model, table, data, labels=None)
        return inputs._with_baseline(model.estimator_, baseline, model.audit(data, baseline_labels))

    @classmethod
    def from_prediction(
        cls,
        model: Segmenter,
        table: TableSource,
        data: PreprocessedData,
        labels: Labels,
        drift: Drift | None,
        stream_audit: Audit | None = None,
    ) -> Self:
        """Collect the results of `model` on new rows."""
        return replace(cls._from_segmenter(model, table, data, labels), drift=drift, stream_audit=stream_audit)

    @classmethod
    def from_estimator(
        cls,
        model: BaseFairClusterer,
        X: FeatureMatrix,
        sensitive_features: SensitiveFeatures | None,
        sample_weight: SampleWeight | None,
    ) -> Self:
        """Collect the results of `model` on its training rows, and fit the baseline."""
        if is_dask_collection(X):
            raise ValueError("X is a Dask collection, but all rows must be in memory. Use Report.from_audit instead.")
        burden = who_pays(model, X, sensitive_features=sensitive_features, sample_weight=sample_weight)
        baseline = fit_baseline(model, X, sample_weight)
        matrix = move_to_host(validate_features(model, X))
        (n_rows, n_features), n_clusters = matrix.shape, model.n_clusters
        labels = check_labels(model.labels_, n_rows, n_clusters)
        baseline_table, _ = build_contingency_table(
            align_labels(check_labels(baseline.labels_, n_rows, n_clusters), labels, n_clusters),
            sensitive_features,
            marginals=model.marginals,
            sample_weight=sample_weight,
            n_clusters=n_clusters,
        )
        feature_names = getattr(model, "feature_names_in_", [f"feature {index}" for index in range(n_features)])
        inputs = cls(
            kind="cluster",
            audit=model.audit_,
            burden=burden,
            rows=RowData(
                feature_columns=MatrixColumns.from_matrix(matrix, feature_names),
                cluster_indices=labels,
                attributes=sensitive_features,
                weights=check_sample_weight(sample_weight, n_rows),
            ),
            settings={"estimator": type(model).__name__} | model.get_params(),
        )
        return inputs._with_baseline(model, baseline, replace(model.audit_, table=baseline_table))

    @classmethod
    def from_labeled_table(
        cls,
        audit: Audit,
        labeled_table: LabeledTable,
        table: Table,
        options: ColumnOptions,
        settings: Mapping[str, object],
    ) -> Self:
        """Collect the audit of a file. The clusters have profiles only if `options` selects features."""
        preprocessor, rows = labeled_table.preprocessor, None
        if preprocessor.feature_encoders:
            cluster_indices = labeled_table.labels.replace_strict(audit.clusters, range(len(audit.clusters)))
            rows = RowData(
                feature_columns=preprocessor.read_variables(table, options.parse_options),
                cluster_indices=cluster_indices.to_numpy(),
                attributes=labeled_table.data.attributes,
                weights=labeled_table.data.weights,
            )
        return cls(
            kind="audit",
            audit=audit,
            rows=rows,
            treatments=preprocessor.treatments,
            settings=settings,
            notes=table.source.notes,
        )

    @classmethod
    def from_tradeoff(cls, curve: Tradeoff, notes: Sequence[str] = ()) -> Self:
        model = curve.points[0].model
        return cls(
            kind="tradeoff",
            audit=curve.points[0].audit,
            curve=curve,
            treatments=model.preparation_.treatments if isinstance(model, Segmenter) else {},
            settings=curve.settings,
            notes=notes,
        )

    @classmethod
    def _from_segmenter(
        cls, model: Segmenter, table: TableSource, data: PreprocessedData, labels: Labels | None
    ) -> Self:
        """Collect the results on new rows with `labels`, or on the training rows if `labels` is None."""
        burden = model.who_pays(data, labels)
        return cls(
            kind="cluster" if labels is None else "predict",
            audit=model.audit_ if labels is None else model.audit(data, labels),
            cost=burden.cost,
            burden=burden,
            rows=RowData(
                feature_columns=model._read_variables(table),
                cluster_indices=np.asarray(model.labels_ if labels is None else labels, np.intp),
                attributes=data.attributes,
                weights=data.weights,
            ),
            treatments=model.preparation_.treatments,
            settings=model.get_params(),
            notes=[*table.source.notes, *describe_adjustments(data, model.preparation_)],
        )

    def _with_baseline(self, model: BaseFairClusterer, baseline: FairKMeans, baseline_audit: Audit) -> Self:
        """Add the comparison with `baseline`, after checking that both audits describe the same groups."""
        expected_sizes, sizes = self.audit.table.group_sizes, baseline_audit.table.group_sizes
        if sizes.shape != expected_sizes.shape or not np.allclose(sizes, expected_sizes):
            raise ValueError(
                "The sensitive attributes do not match the training data: the sizes of their groups differ from "
                "those in model.audit_. Pass the attributes that were given to fit."
            )
        total_weight = self.audit.table.total_weight
        return replace(
            self,
            cost=model.inertia_ / total_weight,
            baseline=Baseline(baseline_audit, baseline.inertia_ / total_weight),
        )
