"""The option `--config`: a TOML file that gives a command's defaults."""

from __future__ import annotations

import tomllib
from pathlib import Path

import click

MAX_BYTES = 2**20


def _read(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    from steadyhand.documents import read_bounded  # here, so that --help stays quick

    data = read_bounded(path, MAX_BYTES)
    try:
        given = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{path} is not valid UTF-8 TOML: {error}") from None
    parameters = {
        spelling.lstrip("-").replace("-", "_"): parameter
        for parameter in context.command.params
        for spelling in parameter.opts
    }
    context.default_map = {}
    for key, value in given.items():
        if (parameter := parameters.get(key.replace("-", "_"))) is None:
            raise click.BadParameter(
                f"unknown key {key!r} in {path}: the keys are {', '.join(parameters)}"
            )
        # As text, each value meets the same checks as on the command line.
        texts = [str(item) for item in (value if isinstance(value, list) else [value])]
        if not parameter.multiple and isinstance(value, list):
            raise click.BadParameter(f"{key} in {path} takes one value, not a list")
        context.default_map[str(parameter.name)] = texts if parameter.multiple else texts[0]


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_read,
    is_eager=True,
    expose_value=False,
    help="A TOML file of any of these options. The command line overrides it.",
)
