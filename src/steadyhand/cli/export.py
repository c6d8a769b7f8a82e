from pathlib import Path
from typing import Any

import click

import steadyhand


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--format", type=click.Choice(["c", "onnx"]), default="c", show_default=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for the files. None is overwritten.",
)
@click.option(
    "--name", default="controller", show_default=True, help="Of the files and the C symbols."
)
@click.option("--dt", type=float, help="Your loop's period, to be compared. An arm's is 0.001.")
@click.option("--residual/--no-residual", default=True, help="Without it only the core runs.")
@click.option(
    "--outside-agent", is_flag=True, help="Give observations to your agent, and take its action."
)
@click.option("--force", is_flag=True, help="Export a run that is not certified, marked as such.")
def command(**options: Any) -> None:
    """Check a run's certificate, then write its controller as C99 or ONNX.

    \b
    Examples:
      steadyhand export runs/peg --format c --out firmware/peg
      steadyhand export runs/peg --format onnx --out models --name peg
    """
    for path in steadyhand.export(**options):
        click.echo(path)
