import json
from pathlib import Path
from typing import Any

import click

import steadyhand
from steadyhand.cli.printing import json_option, print_table
from steadyhand.errors import InputError, NotCertified


def _value(text: str) -> Any:
    try:
        value = json.loads(text.lower())
    except (ValueError, RecursionError):
        return text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _settings(algorithms: tuple[str, ...], steps: int | None, vary: tuple[str, ...]) -> dict:
    settings: dict[str, Any] = {"algorithm": list(algorithms)} if algorithms else {}
    if steps is not None:
        settings["steps"] = steps
    for item in vary:
        name, _, values = item.partition("=")
        if not values or name in settings:
            raise InputError(f"--vary takes NAME=A,B,... once for each setting, not {item!r}")
        settings[name] = [_value(text.strip()) for text in values.split(",")]
    return settings


@click.command()
@click.argument("task")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A new folder for the sweep."
)
@click.option("--seeds", type=int, help="How many seeds, from 0. Default: 5.")
@click.option("--algorithm", multiple=True, help="As in train. Repeat it to compare several.")
@click.option("--steps", type=int, help="Steps of training in each run.")
@click.option("--vary", multiple=True, metavar="NAME=A,B", help="Values of an option of train.")
@click.option("--episodes", type=int, help="Episodes of each evaluation. Default: as in evaluate.")
@click.option("--workers", type=int, help="Runs at a time. Default: one for each core.")
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: auto or HOST:PORT.")
@click.option("--resume", is_flag=True, help="Continue the sweep in --out; --seeds may grow.")
@click.option("--progress/--no-progress", default=True, help="Show a progress bar.")
@json_option
def command(
    task: str,
    out: Path,
    algorithm: tuple[str, ...],
    steps: int | None,
    vary: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Train TASK with many seeds, methods and settings, and compare them in one report.

    \b
    Examples:
      steadyhand sweep peg-touch --out runs/seeds --seeds 10
      steadyhand sweep plant.toml --out runs/which --algorithm gradient --algorithm ppo
      steadyhand sweep peg-touch --out runs/residual --vary residual=true,false --ray auto
    """
    summary = steadyhand.sweep(task, out, settings=_settings(algorithm, steps, vary), **options)
    from steadyhand.runs.sweep.report import FIGURES, comparison_table, shortfalls

    if as_json:
        click.echo(json.dumps(summary, indent=2))
    elif summary["figures"]:
        click.echo(f"{FIGURES[summary['figures'][0]]}, with 95% intervals over seeds")
        print_table(comparison_table(summary, summary["figures"][0]))
    if poor := shortfalls(summary):
        click.echo(f"{len(poor)} of the runs finished, but fail their own task.", err=as_json)
    click.echo(f"The report is {out / 'report.html'}.", err=as_json)
    if failed := summary["failed"]:
        first, refused = failed[0], all(run["refused"] for run in failed)
        raise (NotCertified if refused else InputError)(
            f"{len(failed)} of the runs failed; --resume tries them again. "
            f"The first ({first['method']}, seed {first['seed']}): {first['error']}"
        )
