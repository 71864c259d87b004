"""Generate people.csv: synthetic people whose hours, income and commute depend on their sex and race.

Unconstrained K-means on those features therefore separates the groups, although neither attribute is a feature.
"""

from pathlib import Path

import numpy as np
import polars as pl

N_ROWS = 4000
MISSING_COMMUTE_FRACTION = 0.02


def generate_people(rng: np.random.Generator) -> pl.DataFrame:
    """Return a table with an identifier, two sensitive attributes, and numeric, categorical and date features."""
    sex = rng.choice(["Female", "Male"], N_ROWS)
    race = rng.choice(["White", "Black", "Asian", "Other"], N_ROWS, p=[0.6, 0.2, 0.13, 0.07])
    is_female, is_black, is_asian = sex == "Female", race == "Black", race == "Asian"

    age = (18 + 52 * rng.beta(2, 2.6, N_ROWS) - 3 * (race == "Other")).clip(18).astype(int)
    is_part_time = rng.random(N_ROWS) < np.where(is_female, 0.42, 0.1)
    part_time_hours, full_time_hours = rng.normal(21, 5, N_ROWS), rng.normal(43 - 3 * is_female, 6)
    hours = np.where(is_part_time, part_time_hours, full_time_hours).clip(4).round().astype(int)
    education_level = np.digitize(rng.normal(0.6 * is_asian - 0.3 * is_black), [-0.1, 0.9])
    hourly_pay = rng.lognormal(2.6 + 0.25 * education_level + 0.01 * age - 0.15 * is_female - 0.2 * is_black, 0.3)
    commute_km = rng.gamma(3, 3.5 + 2.5 * is_black + 1.0 * ~is_female).round(1)
    membership_days = (rng.random(N_ROWS) * np.minimum(age - 17, 15) * 365).astype("timedelta64[D]")
    commute_km[rng.random(N_ROWS) < MISSING_COMMUTE_FRACTION] = np.nan

    return pl.DataFrame(
        {
            "id": [f"{number:05}" for number in range(1, N_ROWS + 1)],
            "sex": sex,
            "race": race,
            "age": age,
            "hours": hours,
            "income": (hourly_pay * hours * 48).round(-1).astype(int),
            "commute_km": pl.Series(commute_km, nan_to_null=True),
            "education": np.array(["School", "College", "Graduate"])[education_level],
            "joined": np.datetime64("2026-01-01") - membership_days,
        }
    )


if __name__ == "__main__":
    generate_people(np.random.default_rng(7)).write_csv(Path(__file__).with_name("people.csv"))
