"""The command line's entry point: the list of commands, and the exit statuses."""

from __future__ import annotations

import atexit
import gc
import importlib
import sys
import traceback
from typing import NoReturn

import click

from steadyhand.cli.config_file import config_option
from steadyhand.errors import NotCertified, PoorResult, SteadyhandError

# Each is the module in this package whose `command` it is.
COMMANDS = ["init", "identify", "certify", "train", "adapt", "check", "evaluate"]
COMMANDS += ["play", "sweep", "reproduce", "export"]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="steadyhand")
def steadyhand() -> None:
    """Reinforcement learning of controllers that are proved stable.

    \b
    Examples:
      steadyhand train peg-touch --out runs/peg
      steadyhand check runs/peg
      steadyhand init plant.toml && steadyhand certify plant.toml

    Exit status: 0 success, 1 not certified, 2 bad input, 3 trained but poor, 70 internal error,
    130 interrupted.
    """


def main() -> NoReturn:
    # JAX makes many objects that last, and searching them for cycles is a waste, above all at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        steadyhand.main(prog_name="steadyhand", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        _stop("Interrupted. What was saved is intact: add --resume to continue a run.", 130)
    except NotCertified as error:
        _stop(f"Not certified: {error}", 1)
    except PoorResult as error:
        _stop(f"Poor result: {error}.", 3)
    except (SteadyhandError, OSError) as error:
        _stop(f"Error: {error}", 2)
    except MemoryError:
        _stop("Error: there is not enough memory for this.", 2)
    except Exception:  # left alone, its status would mean "not certified"
        _stop(f"{traceback.format_exc()}Internal error: this is a fault in steadyhand.", 70)
    sys.exit(0)


def _stop(message: str, status: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(status)


for _name in COMMANDS:
    _command = importlib.import_module(f"steadyhand.cli.{_name}").command
    steadyhand.add_command(config_option(_command), _name)
