"""State files, which docs/deployment.md specifies. JSON stores each float exactly."""

import math
import os
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import TypedDict

import numpy as np

from covafc._fairness.encoding import ANY_LEVEL, Cells, refer_to_attribute
from covafc._io.checksummed_json import JsonFormat, compute_checksum
from covafc._online.records import ClusterState, GroupState, StreamTotals
from covafc._online.state import StreamState
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._segmenter.serialization import dump_preprocessor
from covafc._utils.typing import FloatArray, Level

STATE_FORMAT = JsonFormat("covafc stream state", 1, "Restore it from a backup, or delete it to start a new stream.")

# The file's keys for the fields of `GroupState`, `ClusterState` and `StreamTotals`, which may be renamed.
_GROUP_KEYS = (
    "counts",
    "sizes",
    "row_counts",
    "squared_weight_sums",
    "max_weights",
    "l1_multipliers",
    "interval_multipliers",
    "base_duals",
)
_CLUSTER_KEYS = ("weights", "margin_sums")
_TOTAL_KEYS = ("n_groups", "inertia", "n_misses", "max_violation")

type _LevelRecord = bool | int | float | str | dict[str, int] | None


class RunRecord(TypedDict):
    """One run of `covafc predict --state`."""

    inputs: list[str]  # The SHA-256 of each file.
    output: str  # An absolute path.
    n_misses: int


@dataclass(frozen=True, eq=False)
class StateFile:
    """Reads and writes the states of the model with these `centers`, this `preprocessor` and the state's prices."""

    path: str | os.PathLike[str]
    centers: FloatArray
    preprocessor: Preprocessor | None

    def write_state(self, state: StreamState, runs: list[RunRecord]) -> None:
        cells, n_clusters = state.registry.price_table.cells, len(self.centers)
        # The padding of the cluster axis is not stored, because it affects no label.
        groups = [array[:, :n_clusters] if array.ndim == 2 else array for array in state.groups]
        content = {
            "model": self._compute_fingerprint(state),
            "targets": _dump_targets(state),
            "cells": [[_dump_level(cells, *item) for item in enumerate(key)] for key in state.registry.cell_indices],
            "weighted": state.is_weighted,
            "groups": {key: array.tolist() for key, array in zip(_GROUP_KEYS, groups, strict=True)},
            "clusters": {
                k: array[:n_clusters].tolist() for k, array in zip(_CLUSTER_KEYS, state.clusters, strict=True)
            },
            "totals": dict(zip(_TOTAL_KEYS, state.totals, strict=True)),
            "runs": runs,
        }
        STATE_FORMAT.write_content(content, self.path)

    def read_state(self, empty_state: StreamState) -> tuple[StreamState, list[RunRecord]]:
        """Raise a ValueError unless the file has the model and the targets of `empty_state`."""
        content = STATE_FORMAT.read_content(self.path)
        if content["model"] != self._compute_fingerprint(empty_state):
            raise ValueError(
                f"{self.path} is the state of another model. Use the model that started this stream, or start a new "
                "stream in another file. A refitted model needs a new stream."
            )
        for name, value in _dump_targets(empty_state).items():
            if value != content["targets"][name]:
                raise ValueError(
                    f"{self.path} is the state of a stream with other targets: its {name} is "
                    f"{content['targets'][name]}, but the model's is {value}. Start a new stream in another file."
                )
        cells, width = empty_state.registry.price_table.cells, len(empty_state.clusters.weights)
        keys = [tuple(_load_level(cells, *item) for item in enumerate(key)) for key in content["cells"]]

        def pad_cluster_axis(array: FloatArray) -> FloatArray:
            return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, width - len(self.centers))])

        groups = (
            pad_cluster_axis(np.reshape(content["groups"][key], (-1, len(self.centers))))
            if empty_array.ndim == 2
            else np.array(content["groups"][key], float)
            for key, empty_array in zip(_GROUP_KEYS, empty_state.groups, strict=True)
        )
        state = replace(
            empty_state,
            registry=empty_state.registry.register_cells(keys),
            groups=GroupState(*groups),
            clusters=ClusterState(*(pad_cluster_axis(np.array(content["clusters"][key])) for key in _CLUSTER_KEYS)),
            totals=StreamTotals(*(content["totals"][key] for key in _TOTAL_KEYS)),
            is_weighted=content["weighted"],
        )
        return state, content["runs"]

    def _compute_fingerprint(self, state: StreamState) -> str:
        """Hash the fitted values that determine the labels. Saving and loading a model preserves all of them."""
        price_table = state.registry.price_table
        cells = price_table.cells
        patterns = [
            [[i, _dump_level(cells, i, cells.levels[i][code])] for i, code in enumerate(pattern) if code != ANY_LEVEL]
            for pattern in price_table.patterns.tolist()
        ]
        prices = [price_table.base_prices.tolist(), patterns, price_table.duals.tolist()]
        record = dump_preprocessor(self.preprocessor) if self.preprocessor else None
        encoders = record and [record["features"], record["attributes"], record["weights"]]
        return compute_checksum([self.centers.tolist(), cells.attributes, prices, encoders])


def _dump_targets(state: StreamState) -> dict[str, float | None]:
    targets = asdict(state.targets) | {"marginals": state.registry.marginals}
    return {
        name: None if value is None else int(value) if isinstance(value, Integral) else float(value)
        for name, value in targets.items()
    }


def _dump_level(cells: Cells, attribute_index: int, level: Level) -> _LevelRecord:
    """Store a level that JSON cannot represent, such as an interval or a date, as its index in the training `cells`."""
    if level is None or isinstance(level, str | int) or (isinstance(level, float) and math.isfinite(level)):
        return level
    if level in (training_levels := cells.levels[attribute_index]):
        return {"training_level": training_levels.index(level)}
    raise ValueError(
        f"{refer_to_attribute(cells.attributes[attribute_index])} has the new level {level!r}, whose type "
        f"{type(level).__name__} a state file cannot store. Pass the levels as strings or numbers, or use pickle."
    )


def _load_level(cells: Cells, attribute_index: int, record: _LevelRecord) -> Level:
    return cells.levels[attribute_index][record["training_level"]] if isinstance(record, dict) else record
