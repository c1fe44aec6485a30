"""Folders that can be resumed, moved and checked.

A writer records its recipe (settings and input fingerprints) first, then pieces, each atomically, and the manifest
last. The manifest repeats the recipe and lists each file's size and checksum. Nothing is read with pickle.
"""

import glob
import hashlib
import io
import json
import mmap
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hidemk_cli import __version__, locks
from hidemk_cli.errors import ArtifactError
from hidemk_cli.runtime import Cache, log
from hidemk_cli.writing import PARTIAL_SUFFIX, atomic_path

if TYPE_CHECKING:
    import polars as pl

FORMAT_VERSION = 4
RECIPE = "recipe.json"
MANIFEST = "manifest.json"
SCRATCH = "scratch"  # pieces that only an unfinished run needs
KNOWN_DIGESTS = "HIDEMK_DIGESTS"  # an environment variable
HELD_BYTES = 64 << 20  # of a folder's arrays, which are kept in memory


@dataclass(frozen=True)
class Kind:
    name: str
    patterns: tuple[str, ...]  # every file that a writer of this kind may make, and so may delete
    private: bool = False


def digest(*parts: Any) -> str:
    """A fingerprint of arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        state.update(part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode())
    return state.hexdigest()[:32]


def file_state(path: Path) -> str:
    """Changes whenever the file may have."""
    status = path.stat()
    return digest(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def file_digest(path: Path) -> str:
    """Jobs are told the digests of the files as they were at submission, and need not read them all again."""
    known = dict(pair.partition(":")[::2] for pair in os.environ.get(KNOWN_DIGESTS, "").split(","))
    return known.get(state := file_state(path)) or _file_digest(path, state)


@lru_cache(maxsize=256)
def _file_digest(path: Path, state: str) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _size_and_checksum(path: Path) -> list[int]:
    checksum = 0
    with path.open("rb") as stream:
        while piece := stream.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
        return [stream.tell(), checksum]


class Folder:
    """Reads the pieces of a folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def checked(self, name: str) -> Path:
        return self.path / name

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.checked(name)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ArtifactError(f"{self.path / name}: damaged ({error}); make it again with --force") from None

    def array(self, name: str) -> np.ndarray:
        """Mapped, not read: memory is used only while the array lives."""
        with self._reading(name) as path:
            return np.asarray(np.load(path, mmap_mode="r"))

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        with self._reading(name) as path, np.load(path) as archive:
            return dict(archive)

    def json(self, name: str) -> Any:
        with self._reading(name) as path:
            return json.loads(path.read_bytes())

    def table(self, name: str, types: Mapping[str, Any]) -> pl.DataFrame:
        """Columns that `types` does not name are text."""
        import polars as pl

        with self._reading(name) as path:
            return pl.read_csv(path.read_bytes(), separator="\t", infer_schema=False, schema_overrides=dict(types))


class Artifact(Folder):
    """A finished folder. Sizes are checked on opening, and each file's checksum when it is first used."""

    def __init__(self, path: Path, kind: Kind | None = None) -> None:
        super().__init__(path)
        self._unchecked: dict[str, list[int]] = {}
        self._layouts: dict[str, tuple[tuple[int, ...], np.dtype, int]] = {}
        self._held = Cache(HELD_BYTES)
        wanted = kind.name if kind else "hidemk"
        if not self.has(MANIFEST):
            if self.has(RECIPE):
                raise ArtifactError(f"{path}: unfinished, with no {MANIFEST}; run the command that began it again")
            raise ArtifactError(f"{path}: not a {wanted} folder" if path.exists() else f"{path}: no such folder")
        manifest = self.json(MANIFEST)
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ArtifactError(
                f"{path}: has format version {version}, and hidemk {__version__} reads up to {FORMAT_VERSION}; upgrade"
            )
        if version is None or manifest.pop("checksum", None) != digest(manifest):
            raise ArtifactError(f"{path / MANIFEST}: damaged or edited; make the folder again with --force")
        if kind and manifest["kind"] != kind.name:
            raise ArtifactError(f"{path}: is a {manifest['kind']} folder, not a {wanted} folder")
        self.manifest: dict[str, Any] = manifest
        self._unchecked = dict(manifest["files"])
        for name, (size, _) in self._unchecked.items():
            found = f"{(path / name).stat().st_size} bytes" if self.has(name) else "no file"
            if found != f"{size} bytes":
                raise ArtifactError(
                    f"{path / name}: damaged: expected {size} bytes, found {found}; remake it with --force"
                )

    @property
    def identity(self) -> str:
        """The same for every copy of this folder, and for no other."""
        return digest(self.manifest["files"])

    def array(self, name: str) -> np.ndarray:
        """Training maps each piece thousands of times, and parsing its header would cost more than that."""
        if name in self._held or self._held.has_room(self.manifest["files"][name][0]):
            return self._held.get(name, lambda: self._in_memory(name))
        if name not in self._layouts:
            array = super().array(name)
            self._layouts[name] = array.shape, array.dtype, self.manifest["files"][name][0] - array.nbytes
        shape, dtype, offset = self._layouts[name]
        with (self.path / name).open("rb", buffering=0) as stream:
            return np.ndarray(shape, dtype, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), offset)

    def _in_memory(self, name: str) -> np.ndarray:
        array = np.array(super().array(name))
        array.flags.writeable = False
        return array

    def checked(self, name: str) -> Path:
        if expected := self._unchecked.get(name):
            if _size_and_checksum(self.path / name) != expected:
                raise ArtifactError(
                    f"{self.path / name}: damaged: its checksum is not the manifest's; remake it with --force"
                )
            self._unchecked.pop(name, None)
        return self.path / name

    def verify(self) -> None:
        for name in list(self._unchecked):
            self.checked(name)


@contextmanager
def _locked(folder: Path, name: str, *, shared: bool = False, wait: bool = False) -> Iterator[Path]:
    try:
        with locks.lock(folder, name, shared=shared, wait=wait) as own:
            yield own
    except locks.Held:
        doing = "reading it" if name == "read" and not shared else "writing to it"
        raise ArtifactError(f"{folder}: another run is {doing}") from None


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Keeps a finished folder from being replaced, unless it is one in which this user cannot write."""
    with ExitStack() as held:
        if (folder / MANIFEST).exists():
            with suppress(OSError):
                held.enter_context(_locked(folder, "read", shared=True))
        yield


class Workspace(Folder):
    """A folder being written. Entering it resumes the same recipe, and clears the way for a different one.

    With `shared`, several processes may be inside at once; they take `turn()` for steps that only one may do.
    """

    def __init__(self, path: Path, kind: Kind, recipe: Mapping[str, Any], *, force: bool, shared: bool = False) -> None:
        super().__init__(path)
        self.kind, self._force, self._shared = kind, force, shared
        header = {"kind": kind.name, "format_version": FORMAT_VERSION, "hidemk_version": __version__}
        self.recipe = json.loads(json.dumps({**header, **recipe}))
        self._locks, self._own_lock = ExitStack(), path

    def __enter__(self) -> Workspace:
        if self.path.exists() and not self.path.is_dir():
            raise ArtifactError(f"{self.path}: exists and is not a folder")
        if not self.has(RECIPE):
            self.check()  # before any lock file is left in a folder that is not ours
        self.path.mkdir(0o700 if self.kind.private else 0o777, parents=True, exist_ok=True)
        with ExitStack() as held:
            if self._shared:
                with self.turn():
                    self._claim()
                    self._own_lock = held.enter_context(_locked(self.path, "write", shared=True))
            else:
                self._own_lock = held.enter_context(_locked(self.path, "write"))
                self._claim()
                self.delete((f".*{PARTIAL_SUFFIX}", f"*/.*{PARTIAL_SUFFIX}"))
            self._locks = held.pop_all()
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        with self._locks:
            # A refusal before any result was made should leave nothing behind; an interruption keeps its pieces.
            if unused := error_type and not self._shared and not self._owned():
                self.delete((RECIPE,))
        if unused and not any(self.path.iterdir()):
            self.path.rmdir()

    def turn(self) -> Any:
        return _locked(self.path, "turn", wait=True)

    @property
    def finished(self) -> bool:
        return self.has(MANIFEST)

    def _owned(self) -> list[Path]:
        return sorted(path for pattern in self._patterns(self.recipe) for path in self.path.glob(pattern))

    def _patterns(self, recipe: Mapping[str, Any]) -> tuple[str, ...]:
        """The kind's, and the files that a recipe names as its `outputs`."""
        inside = [
            name for name in recipe.get("outputs", ()) if not name.startswith("/") and ".." not in name.split("/")
        ]
        return (MANIFEST, *self.kind.patterns, *map(glob.escape, inside))

    def check(self) -> bool:
        """Whether the folder holds this recipe's work. Raises if it holds anything that may not be replaced."""
        earlier = self.json(RECIPE) if self.has(RECIPE) else None
        if earlier is not None and (not isinstance(earlier, dict) or earlier.get("kind") != self.kind.name):
            raise ArtifactError(f"{self.path}: holds something other than {self.kind.name}; choose another --out")
        ours = {path for pattern in self._patterns(earlier) for path in self.path.glob(pattern)} if earlier else set()
        for foreign in sorted(set(self._owned()) - ours):
            raise ArtifactError(f"{foreign}: is in the way, and hidemk did not write it; choose another --out")
        if earlier is None:
            return False
        changed = ", ".join(dict.fromkeys(_differences(earlier, self.recipe)))
        if changed and not self._force and (self.finished or self._shared or any(self.path.glob("shards/*"))):
            copies = [f"--knockoffs {path.parent}" for path in sorted(self.path.glob(f"knockoffs*/{MANIFEST}"))]
            reuse = f" (with {' '.join(copies)} in place of the genotypes, it reuses the copies)"
            reuse *= bool(copies) and earlier.get("knockoffs") == self.recipe.get("knockoffs")
            raise ArtifactError(
                f"{self.path}: holds a result that differs in {changed}; choose another --out{reuse}, or add --force"
            )
        return not changed and self._intact()

    def _claim(self) -> None:
        if self.check():
            log.info("%s: %s", self.path, "already finished" if self.finished else "going on from its finished pieces")
            return
        if self.has(RECIPE):
            with _locked(self.path, "write") if self._shared else nullcontext(), _locked(self.path, "read"):
                self.delete(self._patterns(self.json(RECIPE)))
        self.save_json(RECIPE, self.recipe)

    def _intact(self) -> bool:
        try:
            if self.finished:
                artifact = Artifact(self.path, self.kind)
                if self._force:
                    artifact.verify()
        except ArtifactError:
            if not self._force:
                raise
            return False
        return True

    def delete(self, patterns: tuple[str, ...]) -> None:
        for pattern in patterns:
            for path in self.path.glob(pattern):
                path.unlink(missing_ok=True)

    def clear_scratch(self) -> None:
        self.delete(tuple(pattern for pattern in self.kind.patterns if pattern.startswith(SCRATCH)))
        if self.has(SCRATCH) and not any((self.path / SCRATCH).iterdir()):
            (self.path / SCRATCH).rmdir()

    @contextmanager
    def writing(self, name: str) -> Iterator[io.BufferedWriter]:
        if not self._own_lock.exists():
            raise ArtifactError(f"{self.path}: another run took it over, or it was deleted, while this one was paused")
        (self.path / name).parent.mkdir(0o700 if self.kind.private else 0o777, exist_ok=True)
        with atomic_path(self.path / name, private=self.kind.private) as partial, partial.open("wb") as stream:
            yield stream

    def link(self, other: Folder, patterns: tuple[str, ...]) -> None:
        """Takes the other's files as hard links, so that each folder is whole by itself and they use disk once."""
        for path in (path for pattern in patterns for path in other.path.glob(pattern)):
            if not self.has(name := path.relative_to(other.path).as_posix()):
                (self.path / name).parent.mkdir(0o700 if self.kind.private else 0o777, exist_ok=True)
                try:
                    os.link(path, self.path / name)
                except OSError:  # some cluster file systems have no links between folders
                    with self.writing(name) as stream, path.open("rb") as original:
                        shutil.copyfileobj(original, stream)

    def save_array(self, name: str, array: np.ndarray) -> None:
        # np.save reports a full disk without its cause.
        array = np.ascontiguousarray(array)
        with self.writing(name) as stream:
            np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
            stream.write(array.ravel().data)

    def save_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        with self.writing(name) as stream:
            np.savez(stream, allow_pickle=False, **arrays)

    def save_json(self, name: str, value: Any) -> None:
        with self.writing(name) as stream:
            stream.write(json.dumps(value, indent=1).encode() + b"\n")

    def save_table(self, name: str, table: pl.DataFrame) -> None:
        with self.writing(name) as stream:
            stream.write(table.write_csv(separator="\t").encode())

    def finish(self, summary: Mapping[str, Any]) -> None:
        names = [path.relative_to(self.path).as_posix() for path in self._owned()]
        files = {name: _size_and_checksum(self.path / name) for name in names if not name.startswith(SCRATCH)}
        manifest = json.loads(json.dumps({**self.recipe, **summary, "files": files}))
        self.save_json(MANIFEST, {**manifest, "checksum": digest(manifest)})
        self.clear_scratch()


def _differences(earlier: Mapping[str, Any], later: Mapping[str, Any], inputs: bool = False) -> list[str]:
    """With the values of settings. Those of inputs are fingerprints, and the outputs follow from the rest."""
    names = []
    for key in sorted((earlier.keys() | later.keys()) - {"outputs"}):
        old, new = earlier.get(key), later.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            names += _differences(old, new, key == "inputs")
        elif old != new:
            was, now = (",".join(map(str, each)) if isinstance(each, list) else str(each) for each in (old, new))
            names.append(key if inputs or len(was + now) > 80 else f"{key} ({was} then, {now} now)")
    return [name for name in names if not any(other.startswith(f"{name} (") for other in names)] or ["outputs"] * (
        earlier.get("outputs") != later.get("outputs")
    )
