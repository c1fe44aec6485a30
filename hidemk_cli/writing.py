"""Files that appear whole or not at all."""

import filecmp
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hidemk_cli.errors import ArtifactError

PARTIAL_SUFFIX = ".hidemk-partial"


@contextmanager
def atomic_path(path: Path, *, private: bool = False, replace: bool = True) -> Iterator[Path]:
    """A temporary file that takes the name `path` when the block ends well.

    With `replace=False`, a file already there must be empty or the same. `private` leaves it to its owner alone.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        if not replace and path.exists() and path.stat().st_size and not filecmp.cmp(partial, path, shallow=False):
            raise ArtifactError(f"{path}: exists and differs from this result; choose another --out, or add --force")
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial), partial):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def result_stream(out: Path | None, *, force: bool = False, private: bool = False) -> Iterator[BinaryIO]:
    """Where a result goes: stdout for None or `-`, a pipe or device as it is, and any other file atomically."""
    if out is None or str(out) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif out.exists() and (not out.is_file() or (out.parts[:2] == ("/", "dev") and out.is_symlink())):
        with out.open("ab") as stream:
            yield stream
    else:
        with atomic_path(out.resolve(), private=private, replace=force) as partial, partial.open("wb") as stream:
            yield stream
