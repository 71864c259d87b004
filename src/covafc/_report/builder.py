"""Conversion of `ReportInputs` to the JSON format, with small groups and clusters suppressed."""

import math
import platform
from collections.abc import Mapping
from functools import cached_property
from importlib import metadata
from numbers import Integral, Real

import numpy as np

from covafc._audit.audit import Audit
from covafc._audit.suppression import find_small_groups, partition_clusters, select_visible_groups
from covafc._fairness.encoding import encode_cells, format_attribute, format_level
from covafc._fairness.targets import Targets
from covafc._fairness.violations import Skew
from covafc._inspection.burden import Burden
from covafc._inspection.cluster_profile import DistinguishingFeature, find_distinguishing_features
from covafc._inspection.proxy_features import find_proxy_features
from covafc._inspection.tradeoff import Tradeoff
from covafc._report import schema
from covafc._report.inputs import ReportInputs, RowData
from covafc._report.summary import describe_limitations, summarize_report
from covafc._segmenter.drift import Drift
from covafc._utils.typing import BoolArray

FRACTION_DECIMALS = 4  # More precision would help to reconstruct suppressed counts.
GAP_DECIMALS = 6
SIGNIFICANT_DIGITS = 6
COARSE_DIGITS = 2  # For a maximum that may belong to a suppressed group, and for z-scores.
VERSIONED_PACKAGES = ("covafc", "numpy", "numba", "scikit-learn")


def build_report(inputs: ReportInputs, hide_below: int) -> schema.ReportJson:
    """Return the JSON values, without any breakdown of fewer than `hide_below` people."""
    audit, baseline, view = inputs.audit, inputs.baseline, _SuppressedView(inputs.audit, hide_below)
    has_labels = inputs.curve is None
    cost_increase = inputs.cost / baseline.cost - 1 if inputs.cost and baseline and baseline.cost else None
    report: schema.ReportJson = {
        "format": schema.FORMAT_NAME,
        "version": schema.FORMAT_VERSION,
        "kind": inputs.kind,
        "summary": [],
        "source": inputs.source_name,
        "notes": [str(note) for note in inputs.notes],
        "rows": int(audit.table.cell_statistics.row_counts.sum()),
        "weighted": audit.table.cell_statistics.is_weighted,
        "attributes": [format_attribute(attribute) for attribute in audit.table.groups.cells.attributes],
        "targets": _build_targets(audit.targets),
        "scope": view.build_scope(),
        "result": view.build_labeling(audit, inputs.cost) if has_labels else None,
        "plain": view.build_labeling(baseline.audit, baseline.cost) if baseline else None,
        "cost_rise": _round_optional(cost_increase),
        "hidden": view.build_hidden() if has_labels else None,
        "segments": view.build_segments(inputs.rows) if has_labels else [],
        "who_pays": view.build_burden(inputs.burden) if inputs.burden else None,
        "proxies": _build_proxies(inputs.rows) if inputs.rows and view.is_visible.any() else None,
        "curve": build_curve(inputs.curve) if inputs.curve else None,
        "drift": view.build_drift(inputs.drift) if inputs.drift else None,
        "stream": _build_stream(inputs.stream_audit, hide_below) if inputs.stream_audit else None,
        "columns": [
            {"name": name, "role": role.value, "detail": detail} for name, (role, detail) in inputs.treatments.items()
        ],
        "settings": {name: _convert_setting(value) for name, value in inputs.settings.items()},
        "command": inputs.command_line,
        "versions": {name: metadata.version(name) for name in VERSIONED_PACKAGES}
        | {"python": platform.python_version()},
        "limits": [],
    }
    report["summary"], report["limits"] = summarize_report(report), describe_limitations(report)
    return report


def build_curve(curve: Tradeoff) -> schema.CurveJson:
    """Return the JSON values of a trade-off. They name no group, so nothing is suppressed."""
    return {
        "measure": curve.measure,
        "points": [
            {
                "n_clusters": int(point["n_clusters"]),
                "target": None if math.isnan(point["target"]) else _round_significant(point["target"]),
                "cost": _round_significant(point["cost"]),
                "cost_rise": _round_optional(point["cost_rise"]),
                "disparity": _round_decimals(point["disparity"]),
                "gap": _round_significant(point["gap"]),
                "held": _round_optional(point["held"]),
                "silhouette": _round_optional(point["silhouette"]),
            }
            for point in curve.to_frame().to_dict("records")
        ],
        "missed": [{"n_clusters": int(n_clusters), "target": target} for n_clusters, target in curve.missed],
    }


class _SuppressedView:
    """Builds the sections about groups and clusters, which all share one suppression pattern."""

    def __init__(self, audit: Audit, min_count: int) -> None:
        self.audit = audit
        self.table = audit.table
        self.min_count = min_count
        self.has_attributes = bool(audit.table.groups.cells.attributes)
        self.is_small = find_small_groups(audit.table, min_count)

    @cached_property
    def is_visible(self) -> BoolArray:
        """(n_groups,). Without attributes, the only group is the population, which is not listed."""
        return select_visible_groups(self.table, self.min_count) & self.has_attributes

    @cached_property
    def pooled_clusters(self) -> list[int]:
        return partition_clusters(self.table, self.min_count).pooled

    def build_labeling(self, audit: Audit, cost: float | None) -> schema.LabelingJson:
        """Describe `audit`, which has the same groups as `self.audit` but may have other labels."""
        summary, groups = audit.summary, audit.table.groups
        separate_clusters, pooled_clusters = partition_clusters(audit.table, self.min_count)
        cluster_sets = [[cluster] for cluster in separate_clusters] + ([pooled_clusters] if pooled_clusters else [])
        distributions, population = audit.compute_distributions(cluster_sets)
        is_outside_balance = audit.is_outside_balance
        disparities, gaps = audit.table.disparities, audit.table.gaps
        is_flagged, is_over_budget, null_distribution = audit.is_flagged, audit.is_over_budget, audit.null_distribution

        worst_name, worst_disparity = None, None
        if self.has_attributes and (worst := audit.find_worst_group(~self.is_small)) is not None:
            decimals = FRACTION_DECIMALS if self.is_visible[worst] else COARSE_DIGITS
            worst_name, worst_disparity = groups.get_name(worst), _round_decimals(disparities[worst], decimals)
        if self.is_visible[gaps.argmax()]:
            largest_gap = _round_decimals(summary.gap, GAP_DECIMALS)
        else:
            largest_gap = _round_significant(summary.gap, COARSE_DIGITS)

        return {
            "cost": None if cost is None else _round_significant(cost),
            "disparity": worst_disparity,
            "worst_group": worst_name,
            "gap": largest_gap,
            "balance": _round_decimals(summary.balance, COARSE_DIGITS),
            "meets_targets": summary.meets_targets,
            "can_judge": audit.can_judge,
            "tested": int(null_distribution.is_tested.sum()),
            "flagged": int(is_flagged.sum()),
            "over_target": summary.n_over_budget,
            "outside_balance": summary.n_outside_balance,
            "balance_violation": self._build_balance_violation(audit, separate_clusters),
            "coverage": {
                status.value: {"groups": n_groups, "share_of_rows": _round_decimals(row_fraction)}
                for status, (n_groups, row_fraction) in summary.coverage.items()
            },
            "clusters": [[format_level(audit.clusters[index]) for index in indices] for indices in cluster_sets],
            "everyone": [_round_decimals(fraction) for fraction in population],
            "groups": [
                {
                    "name": groups.get_name(group),
                    "size": self._round_size(audit.table.group_sizes[group]),
                    "status": str(audit.statuses[group]),
                    "disparity": _round_decimals(disparities[group]),
                    "gap": _round_decimals(gaps[group], GAP_DECIMALS),
                    "chance": _round_optional(null_distribution.means[group]),
                    "limit": _round_optional(null_distribution.critical_values[group]),
                    "flagged": bool(is_flagged[group]),
                    "over_target": bool(is_over_budget[group]),
                    "outside_balance": bool(is_outside_balance[group]),
                    "shares": distributions[group].round(FRACTION_DECIMALS).tolist(),
                }
                for group in audit.ranking
                if self.is_visible[group]
            ],
        }

    def build_scope(self) -> schema.ScopeJson:
        """Describe what the targets cover. The groups under primary suppression contribute no disparity."""
        scope = self.audit.compute_scope(~self.is_small)
        return {
            "groups": scope.n_groups,
            "enforced_groups": scope.n_enforced_groups,
            "balance_enforced": scope.is_balance_enforced,
            "share_covered": _round_row_fraction(scope.covered_fraction),
            "share_in_small_groups": _round_row_fraction(scope.small_group_fraction),
            "small_group_disparity": _round_optional(scope.small_group_disparity, COARSE_DIGITS),
            "share_in_small_clusters": _round_row_fraction(scope.small_cluster_fraction),
            "share_missing": _round_row_fraction(scope.missing_fraction),
            "constant_attributes": list(scope.constant_attributes),
        }

    def build_hidden(self) -> schema.HiddenJson:
        """Count the groups under primary suppression, and name those under secondary suppression."""
        is_secondary, is_flagged = ~self.is_visible & ~self.is_small & self.has_attributes, self.audit.is_flagged
        return {
            "below": self.min_count,
            "small_groups": int(self.is_small.sum()),
            "withheld_groups": [
                {"name": self.table.groups.get_name(group), "flagged": bool(is_flagged[group])}
                for group in self.audit.ranking
                if is_secondary[group]
            ],
            "segments": [format_level(self.audit.clusters[cluster]) for cluster in self.pooled_clusters],
        }

    def build_segments(self, rows: RowData | None) -> list[schema.SegmentJson]:
        """Describe each cluster. A pooled or empty cluster has only its size."""
        sizes, profiles = self.table.cluster_sizes, None
        if rows:
            # The mean of a feature that is also an attribute would reveal the counts of suppressed groups.
            attributes = self.table.groups.cells.attributes
            columns = (column for column in rows.feature_columns if column.name not in attributes)
            profiles = find_distinguishing_features(
                columns, rows.cluster_indices, rows.weights, len(sizes), self.min_count
            )
        _, population = self.audit.compute_distributions()
        segments: list[schema.SegmentJson] = []
        for cluster, skew in enumerate(self.audit.compute_skews(self.is_visible)):
            is_pooled = cluster in self.pooled_clusters
            is_described = not is_pooled and sizes[cluster] > 0
            segments.append(
                {
                    "cluster": format_level(skew.cluster),
                    "size": self._round_size(sizes[cluster]),
                    "share": _round_decimals(population[cluster]),
                    "hidden": is_pooled,
                    "skew": _build_skew(skew) if is_described and self.is_visible.any() else None,
                    "traits": list(map(_build_trait, profiles[cluster])) if is_described and profiles else None,
                }
            )
        return segments

    def build_burden(self, burden: Burden) -> schema.BurdenJson:
        """List the visible groups by decreasing cost increase."""
        moved_fractions, cost_increases = burden.by_group["moved"], burden.by_group["rise"]
        return {
            "moved": _round_decimals(burden.overall["moved"]),
            "rise": _round_optional(burden.overall["rise"]),
            "groups": [
                {
                    "name": burden.groups.get_name(group),
                    "size": self._round_size(self.table.group_sizes[group]),
                    "moved": _round_decimals(moved_fractions[group]),
                    "rise": _round_optional(cost_increases[group]),
                }
                for group in np.argsort(-cost_increases, kind="stable")
                if self.is_visible[group]
            ],
        }

    def build_drift(self, drift: Drift) -> schema.DriftJson:
        """List the visible groups, and the absent ones that drifted. Listing all absent ones would name the rest."""
        visible_names = set(map(self.table.groups.get_name, np.flatnonzero(self.is_visible).tolist()))
        measures: list[schema.DriftMeasureJson] = []
        for measure in drift.measures:
            if measure.kind != "group" or measure.name in visible_names or (measure.drifted and not measure.new):
                round_value = _round_significant if measure.kind == "cost" else _round_decimals
                measures.append(
                    {
                        "kind": measure.kind,
                        "name": measure.name,
                        "training": round_value(measure.training),
                        "new": round_value(measure.new),
                        "drifted": measure.drifted,
                    }
                )
        return {"tested": drift.is_tested, "needs_refit": drift.needs_refit, "measures": measures}

    def _build_balance_violation(
        self, audit: Audit, separate_clusters: list[int]
    ) -> schema.BalanceViolationJson | None:
        """Describe the largest violation among the visible groups and the clusters that are not pooled."""
        is_separate = np.isin(np.arange(len(audit.clusters)), separate_clusters)
        if (skew := audit.find_balance_violation(np.outer(self.is_visible, is_separate))) is None:
            return None
        return {"cluster": format_level(skew.cluster), "ratio": _round_decimals(skew.ratio), **_build_skew(skew)}

    def _round_size(self, size: float) -> float:
        """Return a row count as an int, and a sum of weights as a float."""
        return _round_significant(size) if self.table.cell_statistics.is_weighted else round(size)


def _build_stream(audit: Audit, hide_below: int) -> schema.StreamJson:
    assert audit.history is not None
    view = _SuppressedView(audit, hide_below)
    return {
        "rows": audit.summary.n_rows,
        "misses": audit.history.n_misses,
        "max_violation": _round_decimals(audit.history.max_violation, COARSE_DIGITS),
        "scope": view.build_scope(),
        "result": view.build_labeling(audit, cost=None),
    }


def _build_targets(targets: Targets) -> schema.TargetsJson:
    def convert_target(value: float | None) -> float | None:
        return None if value is None else _convert_number(value)

    return {
        "max_disparity": convert_target(targets.max_disparity),
        "max_gap": convert_target(targets.max_gap),
        "min_balance": convert_target(targets.min_balance),
        "min_cluster_size": convert_target(targets.min_cluster_size),
        "max_cluster_size": convert_target(targets.max_cluster_size),
        "balance_allowance": targets.balance_allowance,
    }


def _build_skew(skew: Skew) -> schema.SkewJson:
    return {
        "group": skew.group,
        "share_of_cluster": _round_decimals(skew.cluster_fraction),
        "share_of_everyone": _round_decimals(skew.population_fraction),
    }


def _build_trait(feature: DistinguishingFeature) -> schema.TraitJson:
    def convert_mean(mean: float) -> float | str | None:
        if not math.isfinite(mean):
            return None
        if feature.kind == "date":
            return str(np.datetime64(round(mean), "D"))
        return _round_decimals(mean) if feature.kind == "category" else _round_significant(mean)

    return {
        "name": feature.name,
        "kind": feature.kind,
        "level": feature.level,
        "value": convert_mean(feature.cluster_mean),
        "everyone": convert_mean(feature.population_mean),
        "deviations": _round_optional(feature.z_score, COARSE_DIGITS),
    }


def _build_proxies(rows: RowData) -> list[schema.ProxiesJson]:
    cells, row_cells = encode_cells(rows.attributes, len(rows.cluster_indices))
    proxies_by_attribute = find_proxy_features(rows.feature_columns, row_cells, cells.codes, rows.weights)
    return [
        {
            "attribute": format_attribute(attribute),
            "features": [
                {"name": proxy.name, "explained": _round_decimals(proxy.explained_fraction)} for proxy in proxies
            ],
        }
        for attribute, proxies in zip(cells.attributes, proxies_by_attribute, strict=True)
    ]


def _round_decimals(value: float, decimals: int = FRACTION_DECIMALS) -> float:
    return round(float(value), decimals) + 0.0  # Adding 0.0 converts -0.0 to 0.0.


def _round_row_fraction(fraction: float) -> float:
    """Round to `FRACTION_DECIMALS`, but return 0 or 1 only for exactly none or all of the rows."""
    step = 10**-FRACTION_DECIMALS
    return fraction if fraction in (0, 1) else _round_decimals(min(max(fraction, step), 1 - step))


def _round_optional(value: float | None, decimals: int = FRACTION_DECIMALS) -> float | None:
    """Round to `decimals`, or return None for a missing or non-finite value."""
    return _round_decimals(value, decimals) if value is not None and math.isfinite(value) else None


def _round_significant(value: float, digits: int = SIGNIFICANT_DIGITS) -> float:
    return float(f"{value:.{digits}g}")


def _convert_number(value: float | Real) -> float:
    """Convert a NumPy or Python number to a built-in one. An integer stays an int, since it denotes a count."""
    return int(value) if isinstance(value, Integral) else float(value)


def _convert_setting(value: object) -> schema.JsonValue:
    """Convert a parameter to JSON. Any other object becomes its type name, since initial centers may be input rows."""
    match value:
        case None | bool() | str():
            return value
        case Real():
            return _convert_number(value) if math.isfinite(value) else str(value)
        case Mapping():
            return {str(key): _convert_setting(item) for key, item in value.items()}
        case list() | tuple() | range() | np.ndarray() if np.ndim(value) == 1:
            return [_convert_setting(item) for item in value]
        case _:
            return f"({type(value).__name__})"
