from pathlib import Path
from typing import Any

import click

import steadyhand


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--video", type=click.Path(path_type=Path), help="A new .mp4 or .gif file to write.")
@click.option("--episode", type=int, default=0, help="Which episode of `evaluate`. Default: 0.")
@click.option("--seed", type=int, default=0, help="The seed of `evaluate`. Default: 0.")
@click.option("--shifted", is_flag=True, help="With wrong masses, friction and a poor sensor.")
def command(folder: Path, video: Path | None, **settings: Any) -> None:
    """Watch a trained arm in MuJoCo's viewer, or write a video of it.

    \b
    Examples:
      steadyhand play pretrained/peg-maze
      MUJOCO_GL=osmesa steadyhand play runs/push --video push.mp4
    """
    steadyhand.play(folder, video, **settings)
    if video is not None:
        click.echo(f"Saved {video}.")
