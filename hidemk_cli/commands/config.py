import click

from hidemk_cli.config import PRESETS, preset_text


@click.command()
@click.argument("name", type=click.Choice(PRESETS), default="default")
def config(name: str) -> None:
    """Print a preset to edit.

    \b
    Example:
      hidemk config default > mine.yaml
    """
    click.echo(preset_text(name), nl=False)
