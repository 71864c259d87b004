"""Atomic replacement of files."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: Path) -> None:
    """Raise a ValueError if `path` cannot be created or replaced."""
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it is {'a directory' if path.is_dir() else 'not a regular file'}.")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"Cannot write {path}: it is read-only.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"Cannot write {path}: creating a file in its directory failed ({error.strerror}).") from error


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, and is deleted on an exception.

    An existing file keeps its permissions, and a symbolic link keeps its target.

    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with write_atomically(Path(directory, "notes.txt")) as temporary_path:
    ...         _ = temporary_path.write_text("complete")
    ...     os.listdir(directory)
    ['notes.txt']
    """
    check_writable(Path(path))
    target_path = Path(path).resolve()
    temporary_path = target_path.with_name(f".covafc-{secrets.token_hex(6)}.part")
    try:
        temporary_path.touch(exist_ok=False)
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file)
        temporary_path.replace(target_path)
    except OSError as error:  # Report the user's path, not the temporary one.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
