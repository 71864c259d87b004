"""Fair clustering with a checked guarantee."""

# Imported on first use, so that `covafc --help` does not wait for scikit-learn. Unlike `lazy import`, this form
# also runs on the Python 3.12 of many GPU machines.
__lazy_modules__ = [
    "covafc",
    "covafc._audit.audit",
    "covafc._inspection.burden",
    "covafc._inspection.scorer",
    "covafc._inspection.tradeoff",
    "covafc._estimators.covafc",
    "covafc._estimators.fair_kmeans",
    "covafc.exceptions",
    "covafc._online.assigner",
    "covafc._report.report",
    "covafc._segmenter.drift",
    "covafc._segmenter.segmenter",
]

import sys

from covafc import metrics
from covafc._audit.audit import Audit, audit
from covafc._estimators.covafc import COVAFC
from covafc._estimators.fair_kmeans import FairKMeans
from covafc._inspection.burden import Burden, who_pays
from covafc._inspection.scorer import make_fair_scorer
from covafc._inspection.tradeoff import Tradeoff, tradeoff
from covafc.exceptions import PredictWarning, SoftGapWarning, TargetNotReached

if sys.version_info >= (3, 15):  # The table packages use newer syntax than the estimators.
    from covafc._online.assigner import OnlineAssigner
    from covafc._report.report import Report
    from covafc._segmenter.drift import Drift
    from covafc._segmenter.segmenter import Segmenter

__all__ = [
    "COVAFC",
    "Audit",
    "Burden",
    "Drift",
    "FairKMeans",
    "OnlineAssigner",
    "PredictWarning",
    "Report",
    "Segmenter",
    "SoftGapWarning",
    "TargetNotReached",
    "Tradeoff",
    "audit",
    "make_fair_scorer",
    "metrics",
    "tradeoff",
    "who_pays",
]
