"""Model files in the current format, which docs/deployment.md specifies.

The record types below are the file format. Their keys must not change when the classes that they store are renamed.
An older file is converted to the current format by `_upgrade_content`, so the loaders know only one format.
"""

import json
import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np

from covafc._fairness.encoding import Cells
from covafc._fairness.price_table import PriceTable
from covafc._io.checksummed_json import JsonFormat
from covafc._preprocessing.attribute_encoders import AttributeEncoder, BinEncoder, LevelEncoder
from covafc._preprocessing.feature_encoders import CategoricalEncoder, FeatureEncoder, NumericEncoder
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._preprocessing.treatments import ColumnRole, Treatment
from covafc._segmenter.drift import SampleStatistics
from covafc._table.column import NumericType
from covafc._table.parse_options import ParseOptions
from covafc._utils.typing import FloatArray, IntArray

MODEL_FORMAT = JsonFormat("covafc model", 2, "Save the model again.")


class _NumberRecord(TypedDict):
    encoding: Literal["number"]
    column: str
    quantity: NumericType
    fill: float
    mean: float
    unit: float
    limit: float | None


class _CategoryRecord(TypedDict):
    encoding: Literal["category"]
    column: str
    keys: list[str | None]
    spellings: list[str | None]
    pooled: bool
    weight: float


class _LevelsRecord(TypedDict):
    encoding: Literal["levels"]
    column: str
    spellings: dict[str, str]


class _BinsRecord(TypedDict):
    encoding: Literal["bins"]
    column: str
    edges: list[float]


class _PreprocessorRecord(TypedDict):
    features: list[_NumberRecord | _CategoryRecord]
    attributes: list[_LevelsRecord | _BinsRecord]
    weights: str | None
    missing: list[str]
    spelling: dict[Literal["decimal", "date_order"], str | None]
    treatments: dict[str, list[str]]


class _GroupRecord(TypedDict):
    levels: dict[Hashable, Hashable]
    prices: list[float]


class _PriceTableRecord(TypedDict):
    attributes: list[Hashable]
    levels: list[list[Hashable]]
    cells: list[list[Hashable]]
    base_prices: list[float]
    groups: list[_GroupRecord]
    temperature: float


class _StatisticsRecord(TypedDict):
    effective_size: float
    cost: float
    cost_variance: float
    cluster_fractions: list[float]
    group_fractions: dict[str, float]


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The parameters of a `Segmenter`, and the fitted state that labels new rows."""

    parameters: Mapping[str, object]
    preprocessor: Preprocessor
    centers: FloatArray
    price_table: PriceTable
    training_statistics: SampleStatistics | None


def write_model(model: SavedModel, path: str | os.PathLike[str]) -> None:
    """Atomically write `model` as JSON with a checksum."""
    content = {
        # The round trip converts arrays, indexes and NumPy scalars to the JSON types that the checksum covers.
        "settings": json.loads(json.dumps(model.parameters, default=lambda value: np.asarray(value).tolist())),
        "preparation": dump_preprocessor(model.preprocessor),
        "centers": {"dtype": model.centers.dtype.name, "values": model.centers.tolist()},
        "rule": _dump_price_table(model.price_table),
        "training": _dump_statistics(model.training_statistics) if model.training_statistics else None,
    }
    MODEL_FORMAT.write_content(content, path)


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    """Read a model file, and raise a ValueError if its format, version or checksum is invalid."""
    content = MODEL_FORMAT.read_content(path)
    _upgrade_content(content)
    return SavedModel(
        parameters=content["settings"],
        preprocessor=_load_preprocessor(content["preparation"]),
        centers=np.array(content["centers"]["values"], content["centers"]["dtype"]),
        price_table=_load_price_table(content["rule"]),
        training_statistics=_load_statistics(content["training"]) if content["training"] else None,
    )


def _upgrade_content(content: dict[str, Any]) -> None:
    """Add the keys that the parsed JSON of an older format lacks, with values that preserve the model's behavior."""
    if content["version"] == 1:  # Its settings state every target, so the default balance does not apply to it.
        rule = content["rule"]
        rule["levels"] = [list(dict.fromkeys(column)) for column in zip(*rule["cells"], strict=True)]
        rule["temperature"] = 0.0  # `predict` splits no ties.
        content["training"] = None


def _dump_statistics(statistics: SampleStatistics) -> _StatisticsRecord:
    return {
        "effective_size": statistics.effective_size,
        "cost": statistics.cost,
        "cost_variance": statistics.cost_variance,
        "cluster_fractions": statistics.cluster_fractions,
        "group_fractions": statistics.group_fractions,
    }


def _load_statistics(record: _StatisticsRecord) -> SampleStatistics:
    return SampleStatistics(**record)


def dump_preprocessor(preprocessor: Preprocessor) -> _PreprocessorRecord:
    parse_options = preprocessor.parse_options
    return {
        "features": [_dump_feature_encoder(encoder) for encoder in preprocessor.feature_encoders],
        "attributes": [_dump_attribute_encoder(encoder) for encoder in preprocessor.attribute_encoders],
        "weights": preprocessor.weight_column,
        "missing": preprocessor.missing_tokens,
        "spelling": {"decimal": parse_options.decimal, "date_order": parse_options.date_order},
        "treatments": {name: [role.value, detail] for name, (role, detail) in preprocessor.treatments.items()},
    }


def _load_preprocessor(record: _PreprocessorRecord) -> Preprocessor:
    return Preprocessor(
        feature_encoders=[_load_feature_encoder(feature) for feature in record["features"]],
        attribute_encoders=[_load_attribute_encoder(attribute) for attribute in record["attributes"]],
        weight_column=record["weights"],
        missing_tokens=record["missing"],
        parse_options=ParseOptions(record["spelling"]["decimal"], record["spelling"]["date_order"]),
        treatments={name: Treatment(ColumnRole(role), detail) for name, (role, detail) in record["treatments"].items()},
    )


def _dump_feature_encoder(encoder: FeatureEncoder) -> _NumberRecord | _CategoryRecord:
    if isinstance(encoder, NumericEncoder):
        return _NumberRecord(
            encoding="number",
            column=encoder.column_name,
            quantity=encoder.numeric_type,
            fill=encoder.median,
            mean=encoder.mean,
            unit=encoder.scale,
            limit=encoder.clip_limit,
        )
    return _CategoryRecord(
        encoding="category",
        column=encoder.column_name,
        keys=encoder.level_keys,
        spellings=encoder.display_values,
        pooled=encoder.has_rare_levels,
        weight=encoder.indicator_value,
    )


def _load_feature_encoder(record: _NumberRecord | _CategoryRecord) -> FeatureEncoder:
    if record["encoding"] == "number":
        return NumericEncoder(
            column_name=record["column"],
            numeric_type=record["quantity"],
            median=record["fill"],
            mean=record["mean"],
            scale=record["unit"],
            clip_limit=record["limit"],
        )
    return CategoricalEncoder(
        column_name=record["column"],
        level_keys=record["keys"],
        display_values=record["spellings"],
        has_rare_levels=record["pooled"],
        indicator_value=record["weight"],
    )


def _dump_attribute_encoder(encoder: AttributeEncoder) -> _LevelsRecord | _BinsRecord:
    if isinstance(encoder, LevelEncoder):
        return _LevelsRecord(encoding="levels", column=encoder.column_name, spellings=encoder.display_values)
    return _BinsRecord(encoding="bins", column=encoder.column_name, edges=encoder.edges)


def _load_attribute_encoder(record: _LevelsRecord | _BinsRecord) -> AttributeEncoder:
    if record["encoding"] == "levels":
        return LevelEncoder(record["column"], record["spellings"])
    return BinEncoder(record["column"], record["edges"])


def _dump_price_table(price_table: PriceTable) -> _PriceTableRecord:
    cells = price_table.cells

    def decode_levels(codes: list[int]) -> dict[Hashable, Hashable]:
        """Map attributes to levels, omitting the wildcard code -1."""
        columns = zip(cells.attributes, cells.levels, codes, strict=True)
        return {attribute: levels[code] for attribute, levels, code in columns if code >= 0}

    return {
        "attributes": list(cells.attributes),
        # Levels and cells are in order of first occurrence, which would disclose the first rows of the data.
        "levels": [sorted(levels, key=repr) for levels in cells.levels],
        "cells": sorted((list(decode_levels(codes).values()) for codes in cells.codes.tolist()), key=repr),
        "base_prices": price_table.base_prices.tolist(),
        "groups": [
            {"levels": decode_levels(pattern), "prices": prices}
            for pattern, prices in zip(price_table.patterns.tolist(), price_table.duals.tolist(), strict=True)
        ],
        "temperature": price_table.temperature,
    }


def _load_price_table(record: _PriceTableRecord) -> PriceTable:
    attributes, groups = record["attributes"], record["groups"]
    levels = list(map(tuple, record["levels"]))
    level_codes = {
        attribute: {level: code for code, level in enumerate(attribute_levels)}
        for attribute, attribute_levels in zip(attributes, levels, strict=True)
    }

    def encode_levels(rows: list[dict[Hashable, Hashable]]) -> IntArray:
        """Return the (n_rows, n_attributes) codes, with the wildcard -1 for an attribute that a row omits."""
        codes = [[level_codes[name][row[name]] if name in row else -1 for name in attributes] for row in rows]
        return np.array(codes, np.int32).reshape(len(rows), len(attributes))

    cell_codes = encode_levels([dict(zip(attributes, cell, strict=True)) for cell in record["cells"]])
    base_prices = np.array(record["base_prices"], float)
    duals = np.array([group["prices"] for group in groups], float).reshape(len(groups), len(base_prices))
    patterns = encode_levels([group["levels"] for group in groups])
    return PriceTable(
        Cells(tuple(attributes), tuple(levels), cell_codes), patterns, duals, base_prices, record["temperature"]
    )
