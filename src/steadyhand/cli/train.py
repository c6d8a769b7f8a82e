from pathlib import Path

import click

import steadyhand
from steadyhand.api import is_arm, run_training
from steadyhand.cores import keep_jax_to_one_thread
from steadyhand.errors import PoorResult


@click.command()
@click.argument("task")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A new folder for the run."
)
@click.option("--seed", type=int, help="Default: 0.")
@click.option(
    "--algorithm",
    "--method",
    "algorithm",
    help="For a loop: gradient (default), ppo or td3; on peg-touch also the uncertified ppo-free, "
    "ppo-free-shifted and ppo-signs. For the arm: TD3/C-TD3 (default), TD3/TD3, "
    "TD3/Control, PPO/Control, TD3/PI or HIRO.",
)
@click.option("--steps", type=int, help="Steps of training. Default: derived from the task.")
@click.option(
    "--residual/--no-residual",
    default=None,
    help="The fading residual. Without it, only a feed-forward is learned. Default: on.",
)
@click.option(
    "--instructions",
    type=int,
    help="The most that a step may take, exported in float32 to a Cortex-M4F. The networks are "
    "sized to it. Default: no limit.",
)
@click.option("--tip", help="For an MJCF scene: the site at the arm's tip. Default: tip.")
@click.option("--arm", help="For peg-insert and wipe: an arm's MJCF file. Default: the Panda.")
@click.option(
    "--stiffness",
    type=float,
    help="Of an arm's contacts, N/m; 0: the file's own. Default: 0, or 2000 in the paper's two.",
)
@click.option(
    "--speed",
    type=float,
    help="Allowed on six axes, m/s, except where the task's way is clear. Default: the task's.",
)
@click.option("--force", type=float, help="Allowed on six axes, N. Default: the task's.")
@click.option(
    "--stop-early/--no-stop-early",
    default=None,
    help="Stop an arm's training once every held-out episode succeeds. Default: on.",
)
@click.option("--validate-every", type=int, help="For an arm, in steps. Default: 50,000.")
@click.option(
    "--torque-share", type=float, help="For HIRO: the share of each torque limit. Default: 0.005."
)
@click.option("--resume", is_flag=True, help="Continue the run in --out; --steps may extend it.")
@click.option("--progress/--no-progress", default=True, help="Show a progress bar.")
def command(task: str, out: Path, resume: bool, progress: bool, **settings: object) -> None:
    """Train a certified controller for TASK.

    TASK is a plant file, peg-touch, peg-maze, peg-push, peg-insert, wipe, or an arm's scene as an
    .xml file.

    \b
    Examples:
      steadyhand train peg-touch --out runs/peg
      steadyhand train plant.toml --out runs/mine --algorithm ppo --seed 1
      steadyhand train plant.toml --out runs/mine --resume
      steadyhand train peg-maze --out runs/maze
    """
    if is_arm(task):  # the physics has the other core
        keep_jax_to_one_thread()
    outcome = run_training(task, out, settings, resume, progress)
    try:
        click.echo(repr(steadyhand.check(out)))
    except steadyhand.NotCertified as reason:  # a baseline that was asked for by name
        click.echo(f"Not certified: {reason}")
    click.echo(outcome.summary)
    click.echo(f"Saved in {out}. The report is {out / 'report.html'}.")
    if outcome.shortfall:
        raise PoorResult(outcome.shortfall)
