"""The JSON format of a report, which docs/reports.md documents key by key.

The format is public. Within a version, keys may be added, but their names and meanings must not change. A measurement
is None if it is undefined or not finite, because JSON has no NaN.
"""

from typing import Literal, TypedDict

FORMAT_NAME = "covafc report"
FORMAT_VERSION = 1

type ReportKind = Literal["cluster", "predict", "audit", "tradeoff"]
type JsonValue = bool | int | float | str | list[JsonValue] | dict[str, JsonValue] | None


class TargetsJson(TypedDict):
    """The resolved targets. None is a disabled target."""

    max_disparity: float | None
    max_gap: float | None
    min_balance: float | None
    min_cluster_size: float | None
    max_cluster_size: float | None
    balance_allowance: int | None


class ScopeJson(TypedDict):
    """The fields of `Scope`: what the targets on groups cover."""

    groups: int
    enforced_groups: int
    balance_enforced: bool
    share_covered: float
    share_in_small_groups: float
    small_group_disparity: float | None
    share_in_small_clusters: float
    share_missing: float
    constant_attributes: list[str]


class BalanceViolationJson(TypedDict):
    """A group and a cluster that violate the balance."""

    group: str
    cluster: str
    ratio: float
    share_of_cluster: float
    share_of_everyone: float


class CoverageJson(TypedDict):
    """The groups that have one status."""

    groups: int
    share_of_rows: float


class GroupJson(TypedDict):
    """The metrics of one group, and its distribution over `LabelingJson.clusters`."""

    name: str
    size: float
    status: str
    disparity: float
    gap: float
    chance: float | None
    limit: float | None
    flagged: bool
    over_target: bool
    outside_balance: bool
    shares: list[float]


class LabelingJson(TypedDict):
    """The audit of one set of labels."""

    cost: float | None
    disparity: float | None
    worst_group: str | None
    gap: float
    balance: float
    meets_targets: bool
    can_judge: bool
    tested: int
    flagged: int
    over_target: int
    outside_balance: int
    balance_violation: BalanceViolationJson | None
    coverage: dict[str, CoverageJson]
    clusters: list[list[str]]
    everyone: list[float]
    groups: list[GroupJson]


class WithheldGroupJson(TypedDict):
    """A group under secondary suppression."""

    name: str
    flagged: bool


class HiddenJson(TypedDict):
    """The suppressed groups and the pooled clusters."""

    below: int
    small_groups: int
    withheld_groups: list[WithheldGroupJson]
    segments: list[str]


class SkewJson(TypedDict):
    """The most overrepresented group of a cluster."""

    group: str
    share_of_cluster: float
    share_of_everyone: float


class TraitJson(TypedDict):
    """A feature that distinguishes a cluster. The values of a date feature are ISO 8601 strings."""

    name: str
    kind: str
    level: str | None
    value: float | str | None
    everyone: float | str | None
    deviations: float | None


class SegmentJson(TypedDict):
    """The profile of one cluster."""

    cluster: str
    size: float
    share: float
    hidden: bool
    skew: SkewJson | None
    traits: list[TraitJson] | None


class GroupBurdenJson(TypedDict):
    """The cost of the targets to one group."""

    name: str
    size: float
    moved: float
    rise: float | None


class BurdenJson(TypedDict):
    """The cost of the targets, overall and by group."""

    moved: float
    rise: float | None
    groups: list[GroupBurdenJson]


class ProxyFeatureJson(TypedDict):
    """A feature, and the fraction of an attribute's variation that it explains."""

    name: str
    explained: float


class ProxiesJson(TypedDict):
    """The features that best predict one attribute."""

    attribute: str
    features: list[ProxyFeatureJson]


class CurvePointJson(TypedDict):
    """One row of `Tradeoff.to_frame`."""

    n_clusters: int
    target: float | None
    cost: float
    cost_rise: float | None
    disparity: float
    gap: float
    held: float | None
    silhouette: float | None


class MissedTargetJson(TypedDict):
    """A target of a curve that was not reached."""

    n_clusters: int
    target: float


class CurveJson(TypedDict):
    """The trade-off curves."""

    measure: Literal["disparity", "gap"]
    points: list[CurvePointJson]
    missed: list[MissedTargetJson]


class DriftMeasureJson(TypedDict):
    """One row of `Drift.to_frame`."""

    kind: Literal["cost", "cluster", "group"]
    name: str
    training: float
    new: float
    drifted: bool


class DriftJson(TypedDict):
    """The comparison of new rows with the training rows."""

    tested: bool
    needs_refit: bool
    measures: list[DriftMeasureJson]


class StreamJson(TypedDict):
    """The audit of all rows of a stream, and its history."""

    rows: int
    misses: int
    max_violation: float
    scope: ScopeJson
    result: LabelingJson


class ColumnJson(TypedDict):
    """The treatment of one input column."""

    name: str
    role: str
    detail: str


class ReportJson(TypedDict):
    """The top level. Every kind of report has every key."""

    format: str
    version: int
    kind: ReportKind
    summary: list[str]
    source: str | None
    notes: list[str]
    rows: int
    weighted: bool
    attributes: list[str]
    targets: TargetsJson
    scope: ScopeJson
    result: LabelingJson | None
    plain: LabelingJson | None
    cost_rise: float | None
    hidden: HiddenJson | None
    segments: list[SegmentJson]
    who_pays: BurdenJson | None
    proxies: list[ProxiesJson] | None
    curve: CurveJson | None
    drift: DriftJson | None
    stream: StreamJson | None
    columns: list[ColumnJson]
    settings: dict[str, JsonValue]
    command: str | None
    versions: dict[str, str]
    limits: list[str]
