"""The decorators that compile kernels, with a cache for each type of CPU and each version of the source.

numba's own cache has one index for all CPUs, which unlike nodes can corrupt by writing at once, and it does not notice
a change to a function that a kernel inlines from another file.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

_PACKAGE = Path(__file__).parent


def _version() -> str:
    """Of the CPU, numba, the modules with kernels, and those that they import."""
    sources = {path: path.read_bytes() for path in _PACKAGE.rglob("*.py")}
    paths = {path for path, source in sources.items() if b"hidemk_cli.compiling" in source}
    names = {name for path in paths for name in re.findall(rb"from hidemk_cli\.([\w.]+)", sources[path])}
    paths |= {_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in names}
    target = repr((numba.__version__, cpu_target.target_context.codegen().magic_tuple())).encode()
    return hashlib.sha256(target + b"".join(sources.get(path, b"") for path in sorted(paths))).hexdigest()[:16]


def _cache_folder() -> str | None:
    """Under NUMBA_CACHE_DIR, the package or the user's cache: the first that can be written."""
    user = os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME", os.devnull), ".cache")
    name = f"kernels-{_version()}"
    for place in filter(None, (numba.config.CACHE_DIR, _PACKAGE / "__pycache__", Path(user, "hidemk"))):
        try:
            (folder := Path(place, name)).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return str(folder)
        except OSError:
            continue
    return None


_FOLDER = _cache_folder()


def compiled(**options: Any) -> Any:
    """numba's `njit`, without the GIL. numba takes a function's cache folder from its settings as it decorates."""

    def decorate(function: Callable[..., Any]) -> Any:
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _FOLDER or ""
        try:
            return numba.njit(cache=bool(_FOLDER), nogil=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = before

    return decorate


kernel = compiled(error_model="numpy", fastmath={"contract", "reassoc", "nsz", "arcp"})
threaded_kernel = compiled(error_model="numpy", parallel=True)
inline = numba.njit(inline="always", error_model="numpy")
