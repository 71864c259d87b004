import numpy as np
import pytest

from covafc._inspection.features import FeatureColumn
from covafc._inspection.proxy_features import find_proxy_features


def test_explained_fraction_of_binary_attribute_is_squared_correlation():
    rng = np.random.default_rng(0)
    sex = (rng.random(5000) < 0.05).astype(int)
    noisy_copy = sex ^ (rng.random(5000) < 0.02)
    columns = [
        FeatureColumn("noise", "number", rng.normal(size=5000)),
        FeatureColumn("noisy_copy", "category", noisy_copy, ["no", "yes"]),
        FeatureColumn("zero_inflated", "number", sex * rng.uniform(1, 2, 5000)),
    ]
    (proxies,) = find_proxy_features(columns, sex, np.array([[0], [1]]), None)
    assert [proxy.name for proxy in proxies] == ["zero_inflated", "noisy_copy", "noise"]
    expected = [1, np.corrcoef(sex, noisy_copy)[0, 1] ** 2, 0]
    assert [proxy.explained_fraction for proxy in proxies] == pytest.approx(expected, abs=0.005)
