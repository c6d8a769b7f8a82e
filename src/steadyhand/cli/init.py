from importlib import resources
from pathlib import Path

import click

from steadyhand.errors import InputError


@click.command()
@click.argument("file", default="plant.toml", type=click.Path(path_type=Path))
@click.option("--nonlinear", is_flag=True, help="A model in formulas, in place of matrices.")
def command(file: Path, nonlinear: bool) -> None:
    """Write a commented plant file to start from. The default FILE is plant.toml.

    \b
    Example:
      steadyhand init oven.toml
      steadyhand init tanks.toml --nonlinear
    """
    template = "template_nonlinear.toml" if nonlinear else "template.toml"
    try:
        with file.open("xb") as new:
            new.write(resources.files("steadyhand.plants").joinpath(template).read_bytes())
    except FileExistsError:
        raise InputError(f"{file} exists, and is never overwritten: choose another name") from None
    click.echo(f"Wrote {file}. Edit it, then run: steadyhand certify {file}")
