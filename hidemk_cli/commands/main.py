"""The `hidemk` command: its subcommands, and how each kind of failure ends."""

import errno
import os
import signal
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from hidemk_cli import __version__
from hidemk_cli.errors import HidemkError, LimitError
from hidemk_cli.signals import deferred

COMMANDS = (
    *("run", "knockoffs", "train", "importance", "select", "annotate", "report", "plot", "replicate"),
    *("diagnose", "calibrate", "simulate", "export", "info", "config"),
)
_received: list[int] = []  # signals


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"hidemk_cli.commands.{name}"), name) if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            _drop_output()  # the reader has all that it wants


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="hidemk %(version)s")
def hidemk() -> None:
    """Find the variants that probably cause a trait, with the false discovery rate under control.

    \b
    Example:
      hidemk simulate --out cohort
      hidemk run --bfile cohort --pheno cohort.pheno --covar cohort.covar --genes cohort.gtf --out results

    \b
    Shell completion (or zsh_source, fish_source):
      eval "$(_HIDEMK_COMPLETE=bash_source hidemk)"
    """


def _fail(message: str, code: int) -> NoReturn:
    click.echo(f"error: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)


def _stop(number: int, _: object) -> NoReturn:
    _received.append(number)
    sys.unraisablehook = lambda _: None  # objects that were half built would complain as they are freed
    cause = "interrupted" if number == signal.SIGINT else "terminated"
    _fail(f"{cause}; the same command goes on from here", 128 + number)


def _fill_closed_streams() -> None:
    """Or the next file opened would take the place. Reading stdin or writing stdout then fails, as it should."""
    for name, flags, mode in (("stdin", os.O_WRONLY, "r"), ("stdout", os.O_RDONLY, "w"), ("stderr", os.O_WRONLY, "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def _drop_output() -> None:
    """Python would try to flush it again on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    _fill_closed_streams()
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, deferred(_stop))
    try:
        sys.exit(hidemk.main(prog_name="hidemk", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except HidemkError as error:
        _fail(str(error), error.exit_code)
    except MemoryError as error:
        _fail(f"out of memory ({error}); give the job more, or use fewer --threads", LimitError.exit_code)
    except OSError as error:
        if error.errno == errno.EBADF:
            _drop_output()
            _fail("stdout is closed; leave it open, or give --out", 1)
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    finally:
        if _received:  # a library may have turned the exit into an error of its own
            sys.exit(128 + _received[0])
