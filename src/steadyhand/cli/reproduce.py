from pathlib import Path
from typing import Any

import click

import steadyhand


@click.command()
@click.argument("experiment")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A folder for the experiment."
)
@click.option("--quick", is_flag=True, help="One seed and very short runs, to try the machinery.")
@click.option("--seeds", type=int, help="How many seeds, from 0. It may grow. Default: 5.")
@click.option(
    "--extend-to", type=int, metavar="STEPS", help="Then train peg-push's unsolved runs this far."
)
@click.option("--workers", type=int, help="Runs at a time. Default: one for each core.")
@click.option(
    "--resume", is_flag=True, expose_value=False, help="Optional: an experiment always continues."
)
@click.option("--progress/--no-progress", default=True, help="Show a progress bar.")
def command(experiment: str, out: Path, **options: Any) -> None:
    """Run one of the paper's experiments, and draw its figure.

    EXPERIMENT is robustness (minutes), peg-maze or peg-push (hours). After an interruption, give
    the same command again.

    \b
    Examples:
      steadyhand reproduce robustness --out runs/robustness
      steadyhand reproduce peg-maze --out runs/try --quick
      steadyhand reproduce peg-push --out runs/push --extend-to 12000000
    """
    steadyhand.reproduce(experiment, out, **options)
    click.echo(f"Every seed is in {out / 'results.csv'}. The report is {out / 'report.html'}.")
