"""Where a command's messages go: to stderr, and to a log beside its result."""

import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hidemk_cli import __version__
from hidemk_cli.errors import HidemkError
from hidemk_cli.runtime import log

LOG_NAME = "hidemk.log"
_TIMED = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
_SIGNATURE = f"hidemk {__version__}: "


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno == logging.WARNING else "") + record.getMessage()


class _LogFile(logging.Handler):
    """Holds lines back until the result's place is ours, so that a refused command leaves nothing behind."""

    def __init__(self, path: Path, inside: bool) -> None:
        super().__init__()
        self.path, self.inside = path, inside
        self.waiting: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.waiting.append(_TIMED.format(record) + "\n")
        # A folder with only its recipe is removed again if the command fails.
        folder = self.path.parent
        if self.inside and (folder / "recipe.json").exists() and any(path.is_dir() for path in folder.iterdir()):
            self.write()

    def write(self) -> None:
        with suppress(OSError), self.path.open("a+b") as stream:
            stream.seek(0)
            if not (start := stream.read(200)) or b" INFO hidemk " in start:  # never add to another's file
                stream.write("".join(self.waiting).encode(errors="backslashreplace"))
        self.waiting.clear()


@contextmanager
def messages(*, quiet: bool, verbose: bool, out: Path | None, inside: bool) -> Iterator[None]:
    screen = logging.StreamHandler(sys.stderr)
    screen.name = "stderr"
    screen.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)
    screen.setFormatter(_TIMED if verbose else _Plain())
    screen.addFilter(lambda record: record.levelno < logging.ERROR)  # `main` prints the error
    is_file = (
        out is not None and str(out) != "-" and out.parts[:2] not in (("/", "dev"), ("/", "proc")) and not out.is_fifo()
    )
    file = _LogFile(out / LOG_NAME if inside else Path(f"{out}.log"), inside) if out and is_file else None
    before = log.level, log.handlers
    log.setLevel(logging.DEBUG)
    log.handlers = [file] if file else []
    log.info("%s%s", _SIGNATURE, shlex.join(sys.argv[1:]))
    log.addHandler(screen)
    try:
        yield
        log.debug("finished")
        if file and not inside:
            file.write()
    except (HidemkError, OSError) as error:
        log.error("%s", error)
        raise
    finally:
        log.setLevel(before[0])
        log.handlers = before[1]
