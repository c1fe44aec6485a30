"""Text files and pipes, plain or gzipped, read once and in blocks of whole lines."""

import errno
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast

import polars as pl

from hidemk_cli import limits
from hidemk_cli.errors import InputError, LimitError

BLOCK_BYTES = 16 << 20
MEMORY_PER_TEXT_BYTE = 4
MEMORY_PER_LINE = 64


def source_name(path: Path) -> str:
    return "stdin" if str(path) == "-" else str(path)


def shown(value: object) -> str:
    """A value from a file, fit for a one-line message."""
    text = "" if value is None else str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    """Turns a failure to read or inflate `path` into an error that names it."""
    try:
        yield
    except EOFError as error:
        raise InputError(
            f"{source_name(path)}: truncated: expected more compressed data, found the file's end"
        ) from error
    except (zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{source_name(path)}: damaged gzip data ({error})") from error
    except zstd.ZstdError as error:
        raise InputError(f"{source_name(path)}: damaged zstd data ({error})") from error
    except OSError as error:
        raise InputError(
            f"{source_name(path)}: {'is closed' if error.errno == errno.EBADF else error.strerror or error}"
        ) from error


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedIOBase]:
    """The inflated bytes of a file, or of stdin for `-`."""
    with read_errors(path), ExitStack() as stack:
        stream: io.BufferedReader
        if str(path) == "-":
            stream = io.BufferedReader(cast(io.RawIOBase, sys.stdin.buffer))
            stack.callback(stream.detach)
        elif path.suffix == ".zst":
            stream = cast(io.BufferedReader, stack.enter_context(zstd.open(path)))
        else:
            stream = stack.enter_context(path.open("rb"))
        # A pipe may offer a single byte, and no text starts with gzip's first.
        yield stack.enter_context(gzip.GzipFile(fileobj=stream)) if stream.peek(1)[:1] == b"\x1f" else stream


def byte_blocks(path: Path, line_limit: int, size: int = BLOCK_BYTES) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines, each with the number of its first line."""
    line = 1
    with open_bytes(path) as stream:
        while block := stream.read(min(size, line_limit)):
            start = block.rfind(b"\n") + 1
            rest = stream.readline(line_limit + 1)
            if len(block) - start + len(rest) > line_limit:
                line += block.count(b"\n")
                raise LimitError(f"{source_name(path)}, line {line}: longer than the limit of {line_limit >> 20} MiB")
            block += rest
            yield line, block
            line += block.count(b"\n")


def decode(data: bytes, source: str, first_line: int) -> str:
    try:
        text = data.decode("utf-8-sig")
        if (position := data.find(b"\0")) < 0:
            return text
    except UnicodeDecodeError as error:
        position = error.start + len(data) - len(error.object)
    line = first_line + data.count(b"\n", 0, position)
    raise InputError(f"{source}, line {line}: not UTF-8 text; save it as plain or gzipped UTF-8")


def line_blocks(path: Path) -> Iterator[pl.DataFrame]:
    """A file's lines, a block at a time: `line` counts from 1, and `text` has no line end."""
    first = 1
    for _, block in byte_blocks(path, limits.MAX_TABLE_LINE_BYTES):
        text = decode(block, source_name(path), first)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        lines = pl.Series([text.removesuffix("\n")]).str.split("\n")[0]
        yield pl.DataFrame({"line": pl.int_range(first, first + len(lines), eager=True), "text": lines})
        first += len(lines)


def gather_lines(blocks: Iterable[pl.DataFrame], source: str) -> pl.DataFrame:
    """All the blocks as one frame, unless they outgrow the job's memory."""
    gathered = [pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})]
    needed = 0.0
    for block in blocks:
        needed += MEMORY_PER_TEXT_BYTE * block["text"].estimated_size() + MEMORY_PER_LINE * len(block)
        limits.require_memory(needed, f"{source}: reading to line {block['line'][-1]:,}")
        gathered.append(block)
    return pl.concat(gathered)


def read_lines(path: Path) -> pl.DataFrame:
    return gather_lines(line_blocks(path), source_name(path))
