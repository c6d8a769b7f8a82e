import click

import steadyhand
from steadyhand.cli.printing import json_option, print_verdict


@click.command()
@click.argument("file")
@json_option
def command(file: str, as_json: bool) -> None:
    """Design and prove a linear controller, or judge your own.

    FILE is a plant file. It prints the gains, the margins and what is proved, and saves nothing.

    \b
    Example:
      steadyhand certify examples/motor.toml --json
    """
    print_verdict(lambda: steadyhand.certify(file), as_json)
