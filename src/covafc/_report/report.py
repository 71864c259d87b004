"""The public `Report` class."""

import copy
import json
import os
from html import escape
from numbers import Integral
from typing import Self

from covafc._audit.audit import Audit
from covafc._estimators.base import BaseFairClusterer
from covafc._inspection.baseline import fit_baseline
from covafc._inspection.tradeoff import Tradeoff
from covafc._io import write_atomically
from covafc._report.builder import build_report
from covafc._report.inputs import ReportInputs
from covafc._report.schema import ReportJson
from covafc._segmenter.segmenter import Segmenter, TableLike
from covafc._table.table import as_table
from covafc._utils.messages import Message, Parameter
from covafc._utils.typing import FeatureMatrix, Labels, SampleWeight, SensitiveFeatures
lazy from covafc._report.html import render_html

DEFAULT_HIDE_BELOW = 5


class Report:
    """The results of a fit, a prediction, an audit or a trade-off, as an HTML page or as JSON.

    Create a report with `from_segmenter`, `from_estimator`, `from_audit` or `from_tradeoff`. It contains no input rows
    and keeps no reference to them. It prints as its summary, and a notebook displays its page.

    Parameters
    ----------
    inputs : object
        The results that a ``from_`` method collects. Do not call the constructor directly.
    hide_below : int, default=5
        Suppress the breakdown of groups and clusters of fewer people, and of the groups from which theirs could be
        derived. 0 disables suppression.

    Raises
    ------
    ValueError
        If `hide_below` is not a non-negative integer.

    See Also
    --------
    audit : Measures labels from any method.
    tradeoff : Computes the cost of successively tighter targets.

    Examples
    --------
    >>> import polars as pl
    >>> people = pl.read_csv("examples/people.csv")
    >>> report = Report.from_segmenter(Segmenter(4, sensitive=["sex", "race"]).fit(people), people)
    >>> report.to_dict()["result"]["meets_targets"]
    True
    >>> report.to_html()[:15]
    '<!doctype html>'
    """

    def __init__(self, inputs: ReportInputs, *, hide_below: int = DEFAULT_HIDE_BELOW) -> None:
        if not isinstance(hide_below, Integral) or hide_below < 0:
            raise ValueError(Message(t"{Parameter('hide_below')} must be a non-negative integer; got {hide_below!r}."))
        self._content: ReportJson = build_report(inputs, int(hide_below))

    @classmethod
    def from_segmenter(
        cls, model: Segmenter, table: TableLike, labels: Labels | None = None, *, hide_below: int = DEFAULT_HIDE_BELOW
    ) -> Self:
        """Report on the training table of a `Segmenter`, or on new rows with their labels.

        For the training table, this also fits unconstrained K-means for comparison.

        Parameters
        ----------
        model : Segmenter
            A fitted model.
        table : pandas.DataFrame or polars.DataFrame
            The training rows in their original order, or new rows if `labels` is given.
        labels : array-like of shape (n_rows,), default=None
            The labels from `predict` or `rebalance`. If None, `model.labels_` is used.
        hide_below : int, default=5
            The minimum number of people in a group or cluster that is broken down. 0 disables suppression.

        Returns
        -------
        report : Report
            A report of kind "cluster", or "predict" if `labels` is given.

        Raises
        ------
        ValueError
            If `labels` is None, and `table` is not the training table or `model` was loaded from a file.
        """
        table = as_table(table)
        data = model.prepare(table)
        if labels is not None:
            drift = model._compare_with_training(data)
            return cls(ReportInputs.from_prediction(model, table, data, labels, drift), hide_below=hide_below)
        if not hasattr(model, "labels_"):
            raise ValueError("A loaded model has no labels_. Pass labels from predict or rebalance.")
        baseline = fit_baseline(model.estimator_, data.features, data.weights)
        return cls(ReportInputs.from_fit(model, table, data, baseline), hide_below=hide_below)

    @classmethod
    def from_estimator(
        cls,
        model: BaseFairClusterer,
        X: FeatureMatrix,
        *,
        sensitive_features: SensitiveFeatures | None = None,
        sample_weight: SampleWeight | None = None,
        hide_below: int = DEFAULT_HIDE_BELOW,
    ) -> Self:
        """Report on the training rows of an estimator, and fit unconstrained K-means for comparison.

        Parameters
        ----------
        model : FairKMeans or COVAFC
            A fitted estimator.
        X : {array-like, sparse matrix, tensor} of shape (n_samples, n_features)
            The rows that were passed to `fit`.
        sensitive_features : {array-like, DataFrame, dict of columns} with n_samples rows, default=None
            The attributes that were passed to `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that were passed to `fit`.
        hide_below : int, default=5
            The minimum number of people in a group or cluster that is broken down. 0 disables suppression.

        Returns
        -------
        report : Report
            A report of kind "cluster".

        Raises
        ------
        ValueError
            If the arguments differ from those of `fit`, or `X` is a Dask collection.
        """
        return cls(ReportInputs.from_estimator(model, X, sensitive_features, sample_weight), hide_below=hide_below)

    @classmethod
    def from_audit(cls, audit: Audit, *, hide_below: int = DEFAULT_HIDE_BELOW) -> Self:
        """Report on an audit. The report has no costs and no feature profiles.

        Parameters
        ----------
        audit : Audit
            The result of `covafc.audit`, or the `audit_` of a model.
        hide_below : int, default=5
            The minimum number of people in a group or cluster that is broken down. 0 disables suppression.

        Returns
        -------
        report : Report
            A report of kind "audit".
        """
        return cls(ReportInputs(kind="audit", audit=audit), hide_below=hide_below)

    @classmethod
    def from_tradeoff(cls, curve: Tradeoff) -> Self:
        """Report on trade-off curves. The report names no group, so nothing is suppressed.

        Parameters
        ----------
        curve : Tradeoff
            The result of `covafc.tradeoff` or `Segmenter.tradeoff`.

        Returns
        -------
        report : Report
            A report of kind "tradeoff".
        """
        return cls(ReportInputs.from_tradeoff(curve))

    def to_dict(self) -> ReportJson:
        """Return the results as built-in Python values.

        Returns
        -------
        content : dict
            A new copy of the JSON object, whose keys docs/reports.md describes.
        """
        return copy.deepcopy(self._content)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Serialize the results as JSON.

        Parameters
        ----------
        path : str or path-like, default=None
            If given, the text is also written to this file, atomically and as UTF-8.

        Returns
        -------
        text : str
            The JSON text of `to_dict`.

        Raises
        ------
        ValueError
            If `path` is not writable.
        """
        text = json.dumps(self._content, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        if path is not None:
            _write_text(path, text)
        return text

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Render the results as an HTML page without scripts or external resources.

        Parameters
        ----------
        path : str or path-like, default=None
            If given, the page is also written to this file, atomically and as UTF-8.

        Returns
        -------
        text : str
            The HTML document.

        Raises
        ------
        ValueError
            If `path` is not writable.
        """
        text = render_html(self._content)
        if path is not None:
            _write_text(path, text)
        return text

    def __repr__(self) -> str:
        return "\n".join(self._content["summary"])

    def _repr_html_(self) -> str:
        """Embed the page in a sandboxed frame, which isolates its styles from the notebook."""
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{escape(self.to_html())}"></iframe>'


def _write_text(path: str | os.PathLike[str], text: str) -> None:
    # An undecodable file name in the command line contains surrogates, which UTF-8 cannot encode.
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8", errors="backslashreplace")
