"""The tasks of the reproduction, by name. Any other name is a task of `benchmarks.tasks`."""

import os
from functools import partial
from pathlib import Path

from benchmarks import datasets, tasks
from benchmarks.paper import features
from benchmarks.paper.tables import load_authors_task

AUTHORS_TASKS = {
    "Adult-2": partial(load_authors_task, "adult", 2),
    "Adult-3": partial(load_authors_task, "adult", 3),
    "Adult-4": partial(load_authors_task, "adult", 4),
    "Dutch-2": partial(load_authors_task, "dutch"),
    "Bank-1": partial(load_authors_task, "bank"),
    "Communities-18": partial(load_authors_task, "communities"),
    "Communities-pairs": partial(load_authors_task, "communities", marginals=2),
    "CivilComments-3": partial(load_authors_task, "civil_comments"),
}
# Each loader takes the path that `get_source` returns.
EMBEDDING_TASKS = {
    "HateXplain": features.load_hatexplain,
    "CelebA": features.load_celeba,
    "CivilComments-text": features.load_civil_comments,
}
SOURCE_VARIABLES = {"CelebA": "COVAFC_CELEBA", "CivilComments-text": "COVAFC_CIVIL_COMMENTS"}


def get_source(name: str) -> Path | None:
    """Return the local file or directory that the task is read from, if there is one."""
    if name not in SOURCE_VARIABLES:
        return datasets.get_data_directory()
    return Path(value) if (value := os.environ.get(SOURCE_VARIABLES[name])) else None


def is_available(name: str) -> bool:
    """Return whether the task can run. Embedding tasks have no download."""
    if name not in EMBEDDING_TASKS:
        return True
    source = get_source(name)
    return source is not None and (name in SOURCE_VARIABLES or (source / features.HATEXPLAIN_EMBEDDINGS_FILE).exists())


def load_task(name: str) -> tasks.Task:
    if name in EMBEDDING_TASKS:
        return EMBEDDING_TASKS[name](get_source(name))
    return AUTHORS_TASKS[name]() if name in AUTHORS_TASKS else tasks.load_task(name)
