from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def people():
    """The first 1,500 rows of the example table."""
    return pd.read_csv(Path(__file__).parents[2] / "examples" / "people.csv", nrows=1500, parse_dates=["joined"])
