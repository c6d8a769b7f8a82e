"""Watching a trained arm, in a window or as a video. Only this file needs OpenGL."""

from __future__ import annotations

import time
import warnings
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from steadyhand.arm.control.levels import CONTROL_PERIOD
from steadyhand.arm.robot.settings import EXACT, ROUGH
from steadyhand.arm.tasks.episodes import replay
from steadyhand.arm.training.evaluation import ArmRun
from steadyhand.errors import InputError, require_extra

HEIGHT, WIDTH, CAMERAS = 368, 480, 2  # of each camera's picture
# For each format: control periods in a frame, and how much faster than life it plays.
FORMATS = {".mp4": (2, 1), ".gif": (15, 3)}


def play_arm(run: ArmRun, video: str | Path | None, episode: int, seed: int, shifted: bool) -> None:
    task, levels, _ = run
    poses, _, _, model = replay(task, levels, seed, episode, ROUGH if shifted else EXACT)
    data = mujoco.MjData(model)
    if video is None:
        _show(model, data, poses)
    else:
        _record(model, data, poses, Path(video))


def _record(model: Any, data: Any, poses: np.ndarray, path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"a video's name must end in {' or '.join(FORMATS)}, unlike {path}")
    if path.exists() or not path.parent.is_dir():
        raise InputError(f"{path} must be a new file in a folder that exists")
    imageio = require_extra("imageio.v2", "video")
    stride, speed = FORMATS[path.suffix.lower()]
    seconds = stride * CONTROL_PERIOD / speed
    timing = {"duration": 1000 * seconds, "loop": 0} if speed > 1 else {"fps": 1 / seconds}
    model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
    renderer_class = require_extra("mujoco.renderer", "video").Renderer
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW's, about the missing display
            renderer = renderer_class(model, HEIGHT, WIDTH)
    except (mujoco.FatalError, RuntimeError, require_extra("OpenGL.error", "video").Error):
        raise InputError(
            "video needs OpenGL: with no display, install libosmesa6 and set MUJOCO_GL=osmesa"
        ) from None
    with renderer, imageio.get_writer(path, **timing) as writer:
        for pose in poses[::stride]:
            _pose(model, data, pose)
            pictures = []
            for camera in range(min(model.ncam, CAMERAS)) or [-1]:
                renderer.update_scene(data, camera)
                pictures.append(renderer.render())
            frame = np.hstack(pictures)
            # Given an alpha channel, a GIF's palette keeps the colours of small things.
            opaque = np.full_like(frame[..., :1], 255)
            writer.append_data(np.dstack([frame, opaque]))


def _show(model: Any, data: Any, poses: np.ndarray) -> None:
    glfw: Any = require_extra("glfw", "video")
    glfw.ERROR_REPORTING = "ignore"
    if not glfw.init():  # the viewer would end the process instead
        raise InputError("there is no display for the viewer: write a video with --video FILE")
    with require_extra("mujoco.viewer", "video").launch_passive(model, data) as viewer:
        began = time.monotonic()
        for step, pose in enumerate(poses):
            if not viewer.is_running():
                break
            with viewer.lock():
                _pose(model, data, pose)
            viewer.sync()
            time.sleep(max(began + step * CONTROL_PERIOD - time.monotonic(), 0))


def _pose(model: Any, data: Any, qpos: np.ndarray) -> None:
    data.qpos = qpos
    mujoco.mj_forward(model, data)
