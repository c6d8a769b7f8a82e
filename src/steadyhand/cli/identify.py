import json
from pathlib import Path
from typing import Any

import click

import steadyhand
from steadyhand.cli.printing import json_option


@click.command()
@click.argument("log", type=click.Path(path_type=Path))
@click.option("--time", help="The column of times: numbers, clock times or dates.")
@click.option("--period", type=float, help="The time between rows, if the log has no times.")
@click.option(
    "--input",
    "inputs",
    required=True,
    multiple=True,
    help="A column that drives the plant; in closed loop, a command. It may repeat.",
)
@click.option(
    "--output", "outputs", required=True, multiple=True, help="A measured column. It may repeat."
)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new plant file.")
@click.option("--dt", type=float, help="The control period. Default: from the log.")
@json_option
def command(log: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Fit a plant and its uncertainty to a logged test.

    A column is a name or a number. Numbers count from 1, or from 0 if one of them is 0.

    \b
    Examples:
      steadyhand identify test.csv --time time --input heater --output temperature --out oven.toml
      steadyhand identify two.csv --time 1 --input 2 --input 3 --output 4 --output 5 --out two.toml
    """
    found = steadyhand.identify(log, out, **options)
    picture = out.with_suffix(".png")
    if as_json:
        click.echo(
            json.dumps(found.summary() | {"file": str(out), "picture": str(picture)}, indent=2)
        )
    else:
        click.echo(f"{found}\nWrote {out}, and drew the fit in {picture}.")
        click.echo(f"Check its limits and references, then run: steadyhand certify {out}")
