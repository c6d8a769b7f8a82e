import json
from pathlib import Path
from typing import Any

import click

import steadyhand
from steadyhand.cli.printing import json_option, refusal_as_json


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("log", type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A new folder for the run."
)
@click.option("--narrow", is_flag=True, help="Design again, for the range that the log leaves.")
@click.option("--time", help="The column of times. Default: the one named time, or the first.")
@click.option("--period", type=float, help="The time between rows, if the log has no times.")
@click.option(
    "--input", "inputs", multiple=True, help="Each command's column. Default: by the plant's names."
)
@click.option("--output", "outputs", multiple=True, help="Each measurement's column, likewise.")
@click.option("--seed", type=int, default=0, help="Default: 0.")
@click.option("--steps", type=int, help="Steps of training. Default: derived from the task.")
@click.option("--resume", is_flag=True, help="Continue the run in --out.")
@click.option("--progress/--no-progress", default=True, help="Show a progress bar.")
@json_option
def command(run: Path, log: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Train RUN again for the machine in LOG, under the same certificate.

    It exits with status 1 if the machine is outside the certified range.

    \b
    Examples:
      steadyhand adapt runs/oven monday.csv --out runs/oven-7
      steadyhand adapt runs/oven monday.csv --out runs/oven-7-quick --narrow
    """
    with refusal_as_json(as_json):
        found = steadyhand.adapt(run, log, out, **options)
    saved = f"Saved in {out}. The report is {out / 'report.html'}."
    click.echo(json.dumps(found.summary(), indent=2) if as_json else f"{found}\n{saved}")
