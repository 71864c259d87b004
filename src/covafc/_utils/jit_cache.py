"""The on-disk cache of compiled kernels.

Numba invalidates a cached function only when its own file changes, but a kernel inlines subkernels and constants from
other modules. This cache is keyed on the source of every covafc module that the kernel's module imports, directly or
not. A cache that cannot be read or written is a miss, never an error.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher

_IMPORT_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(rb"^from (covafc[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

logger = logging.getLogger("covafc")


def enable_cache(dispatcher: Dispatcher) -> None:
    """Attach the cache to `dispatcher`, unless Numba finds no writable cache directory."""
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _KernelCache(dispatcher.py_func)  # type: ignore[attr-defined]


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        digest = hash_sources(function.__module__)
        # The digest is in the file names, so two installed versions never overwrite each other's machine code.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}-{digest}", digest)

    def load_overload(self, sig: object, target_context: object) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a damaged file can raise any exception type.
            logger.debug("Discarding the unreadable kernel cache in %s", self.cache_path, exc_info=True)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # Saving also unpickles the index.
            logger.debug("Cannot write the kernel cache in %s", self.cache_path, exc_info=True)


@cache
def hash_sources(module_name: str) -> str:
    """Return a digest of a module's source and, recursively, of the covafc modules that it imports at top level."""
    path = _IMPORT_ROOT / f"{module_name.replace('.', '/')}.py"
    if not path.is_file():
        return ""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for parent, names in _IMPORT_PATTERN.findall(source):
        # An imported name is either a member of `parent` or a submodule of it.
        for dependency in (parent, *(b"%s.%s" % (parent, name) for name in re.findall(rb"\w+", names))):
            digest.update(hash_sources(dependency.decode()).encode())
    return digest.hexdigest()[:16]
