"""The options that commands share, and the frame that every command runs in."""

import functools
import os
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from hidemk_cli.commands.messages import messages
from hidemk_cli.config import PATH, PRESETS, General, Options, option_names, read_config
from hidemk_cli.limits import BASE_ADDRESS_SPACE, require_address_space
from hidemk_cli.runtime import thread_count

Decorator = Callable[[Callable[..., Any]], Any]

force = click.option("--force", is_flag=True, help="Replace a finished result that differs.")
out_folder = click.option(
    "--out", type=PATH, required=True, metavar="FOLDER", help="The folder to write, or to resume."
)
out_file = click.option("--out", type=PATH, metavar="FILE", help="The file to write.  [default: stdout]")
draw = click.option("--draw", type=click.IntRange(min=1), default=1, show_default=True, metavar="K", help="Which draw.")
shard = click.option("--shard", metavar="I/N", help="Draw only part I of N of the copies.")
prepare = click.option("--prepare", is_flag=True, help="Stop after the work that all shards share.")


def table_formats(function: Callable[..., Any]) -> Any:
    formats = click.Choice(["tsv", "vcf", "bed", "avinput", "ids", "ranges"])
    for decorate in (
        force,
        out_file,
        click.option("--fasta", type=PATH, metavar="FILE", help="A reference that settles each provisional REF."),
        click.option(
            "--flank", type=click.FloatRange(min=0), default=0, metavar="KB", help="Widen bed and ranges by this."
        ),
        click.option("--format", type=formats, default="tsv", show_default=True, help="For other tools."),
    ):
        function = decorate(function)
    return function


@functools.cache
def _defaults() -> dict[type, dict[str, Any]]:
    return read_config("default")


def _option(group: type, declared: Field[Any]) -> click.Option:
    """With no default of click's own, so that a config file can tell a flag that was given from one that was not."""
    flag, kind, text = declared.name.replace("_", "-"), declared.metadata["type"], declared.metadata["help"]
    default = _defaults().get(group, {}).get(declared.name, declared.default)
    if default not in (None, ()):
        words = (
            f"{item:g}" if isinstance(item, float) else str(item).lower()
            for item in (default if isinstance(default, tuple) else [default])
        )
        text += f"  [default: {','.join(words)}]"
    if kind is click.BOOL:
        return click.Option([f"--{flag}/--no-{flag}"], default=None, help=text)
    shown = kind if kind is PATH or isinstance(kind, click.Choice) else str
    return click.Option(
        [f"--{flag}"], type=shown, multiple=declared.metadata["many"], metavar=declared.metadata["metavar"], help=text
    )


class _Command(click.Command):
    sections: dict[str, str]  # by option name

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records.setdefault(self.sections.get(parameter.name or "", "Options"), []).append(record)
        for title, rows in records.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def command(*groups: type, log_inside: bool = False) -> Decorator:
    """Makes a function a command with the options of `groups`, which it gets along with `config`.

    Every command accepts the general options. `log_inside` puts the log in the folder `out`, not beside the file.
    """

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def framed(*, quiet: bool, verbose: bool, **given: Any) -> None:
            general = {name: given[name] for name in option_names(General)}
            threads = thread_count(Options((General,), given["config"], general)[General].threads)
            # Libraries size their pools when they are imported, which has not happened yet.
            for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
                os.environ[name] = str(threads)
            require_address_space(BASE_ADDRESS_SPACE, "hidemk")
            if General not in groups:
                given = {name: value for name, value in given.items() if name not in (*general, "config")}
            with messages(quiet=quiet, verbose=verbose, out=given.get("out"), inside=log_inside):
                function(**given)

        made = click.command(function.__name__, cls=_Command)(framed)
        made.sections = dict.fromkeys(("config", "quiet", "verbose", "help"), "General")
        for group in dict.fromkeys((*groups, General)):
            for declared in fields(group):
                if declared.name not in made.sections:
                    made.params.append(_option(group, declared))
                    made.sections[declared.name] = (group.__doc__ or "").splitlines()[0].rstrip(".")
        made.params += [
            click.Option(
                ["--config"],
                metavar="NAME|FILE",
                help=f"Settings: a YAML file, or a preset ({', '.join(PRESETS)}). A flag beats it.",
            ),
            click.Option(["--quiet", "-q"], is_flag=True, help="Print only warnings and errors."),
            click.Option(["--verbose", "-v"], is_flag=True, help="Print more, with times."),
        ]
        return made

    return decorate
