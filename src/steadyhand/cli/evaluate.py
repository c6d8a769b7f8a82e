import json
from pathlib import Path
from typing import Any

import click

import steadyhand
from steadyhand.cli.printing import json_option, print_table
from steadyhand.runs.report.table import comparison_table, coverage, kinds_table


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--shifted", is_flag=True, help="Draw plants from a wider range than training saw.")
@click.option("--episodes", type=int, help="Default: 8,000 for a small loop; fewer otherwise.")
@click.option("--seed", type=int, default=0, help="Episode k of a seed is always the same.")
@json_option
def command(folder: Path, as_json: bool, **settings: Any) -> None:
    """Simulate a run's controller beside its core.

    \b
    Example:
      steadyhand evaluate runs/peg --shifted --episodes 1000
    """
    result = steadyhand.evaluate(folder, **settings)
    if as_json:
        click.echo(json.dumps(result, indent=2))
    elif "cost_interval" not in result:
        click.echo("\n".join(f"{key}: {value}" for key, value in result.items()))
    else:
        click.echo(f"{result['task']}, {result['range']} range. {coverage(result)}")
        print_table(comparison_table(result))
        if "kinds" in result:
            click.echo()
            print_table(kinds_table(result))
