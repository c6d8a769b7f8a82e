"""The command line's entry point: the list of commands, config files and exit statuses."""

from __future__ import annotations

import importlib
import sys
import tomllib
from pathlib import Path
from typing import NoReturn

import click

from steadyhand.errors import NotCertified, SteadyhandError

# Each is the module in this package whose `command` it is.
COMMANDS = ("init", "certify", "train", "check", "evaluate", "play", "sweep", "reproduce", "export")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="steadyhand")
def steadyhand() -> None:
    """Reinforcement learning of controllers that are proved stable.

    \b
    Examples:
      steadyhand train peg-touch --out runs/peg
      steadyhand check runs/peg
      steadyhand init plant.toml && steadyhand certify plant.toml

    Exit status: 0 success, 1 not certified, 2 bad input, 130 interrupted.
    """


def main() -> NoReturn:
    try:
        steadyhand.main(prog_name="steadyhand", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        _stop("Interrupted. What was saved is intact: add --resume to continue a run.", 130)
    except NotCertified as error:
        _stop(f"Not certified: {error}", 1)
    except (SteadyhandError, OSError) as error:
        _stop(f"Error: {error}", 2)
    sys.exit(0)


def _stop(message: str, status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path} is not valid UTF-8 TOML: {error}") from None
    names = {
        spelling.lstrip("-").replace("-", "_"): parameter.name
        for parameter in context.command.params
        for spelling in parameter.opts
    }
    context.default_map = {}
    for key, value in given.items():
        if key.replace("-", "_") not in names:
            raise click.BadParameter(
                f"unknown key {key!r} in {path}: the keys are {', '.join(names)}"
            )
        # As text, each value meets the same checks as on the command line.
        text = [str(item) for item in value] if isinstance(value, list) else str(value)
        context.default_map[names[key.replace("-", "_")]] = text


for _name in COMMANDS:
    _command = importlib.import_module(f"steadyhand.cli.{_name}").command
    click.option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        callback=_read_config,
        is_eager=True,
        expose_value=False,
        help="A TOML file of any of these options. The command line overrides it.",
    )(_command)
    steadyhand.add_command(_command, _name)
