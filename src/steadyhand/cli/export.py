from pathlib import Path
from typing import Any

import click

from steadyhand.api import run_export


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--format", type=click.Choice(["c", "onnx", "fmu"]), default="c", show_default=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for the files. None is overwritten.",
)
@click.option(
    "--name", default="controller", show_default=True, help="Of the files and the C symbols."
)
@click.option(
    "--precision",
    type=click.Choice(["float64", "float32"]),
    default="float64",
    show_default=True,
    help="Of C and of an FMU. In float32 the rounding is proved too.",
)
@click.option(
    "--self-test/--no-self-test",
    default=None,
    help="Add a C file of test vectors to run on the target. Default: in float32.",
)
@click.option("--dt", type=float, help="Your loop's period, to be compared. An arm's is 0.001.")
@click.option("--residual/--no-residual", default=True, help="Without it only the core runs.")
@click.option(
    "--outside-agent", is_flag=True, help="Give observations to your agent, and take its action."
)
@click.option(
    "--force",
    is_flag=True,
    help="Export even if the run, or its rounding in float32, is not proved. The files say so.",
)
def command(folder: Path, out: Path, **options: Any) -> None:
    """Check a run's certificate, then write its controller as C99, ONNX or an FMU.

    \b
    Examples:
      steadyhand export runs/peg --format c --out firmware/peg
      steadyhand export runs/peg --precision float32 --out firmware/cortex
      steadyhand export runs/peg --format onnx --out models --name peg
    """
    from steadyhand.exports.folder import Options  # here, so that --help stays quick

    paths, remarks = run_export(folder, out, Options(**options))
    for line in (*paths, *remarks):
        click.echo(line)
