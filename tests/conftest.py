import pytest
from hypothesis import settings

from benchmarks import datasets, tasks

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_directory():
    """The local directory of public tables. Tests never download, so they are skipped without it."""
    directory = datasets.get_data_directory()
    if directory is None:
        pytest.skip("needs public data: set COVAFC_DATA to a directory of Parquet tables")
    return directory


@pytest.fixture(scope="session")
def data_path(data_directory):
    """A function that resolves a path within the data directory, and skips the test if the file is missing."""

    def get_data_path(relative_path):
        path = data_directory / relative_path
        if not path.exists():
            pytest.skip(f"needs {path}")
        return path

    return get_data_path


@pytest.fixture
def load_task(request):
    """`benchmarks.tasks.load_task`, except that a task whose table is not on disk skips the test."""

    def load_local_task(name, n_rows=None):
        definition = tasks.TASK_DEFINITIONS[name]
        if isinstance(definition, tasks.PublicTaskDefinition):
            request.getfixturevalue("data_path")(f"{definition.table}.parquet")
        return tasks.load_task(name, n_rows)

    return load_local_task
