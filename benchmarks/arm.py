"""The Panda's speed: beside mujoco.rollout, robosuite, and Stable-Baselines3's TD3."""

import functools
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from peers.environments import BENCHMARKS, python, run

THREADS, CONTROL_STEPS, REPEATS = 2, 50, 9
ROBOSUITE = ["robosuite==1.5.2", "mujoco==3.3.7"]


def stepping(threads=THREADS, clock=time.perf_counter):
    """Physics steps a second under the controller, and open loop with the very same torques."""
    import mujoco
    import numpy as np
    from mujoco import rollout

    from steadyhand.arm.robot.batch import ArmBatch
    from steadyhand.arm.tasks.episodes import BATCH
    from steadyhand.arm.tasks.task import arm_task

    task, random = arm_task("peg-maze"), np.random.default_rng(0)
    model, physics = task.arm.model, mujoco.mjtState.mjSTATE_FULLPHYSICS
    datas = [mujoco.MjData(model) for _ in range(threads)]
    batches, goals, saved, first, torques = [], [], [], [], []
    for data in datas:
        batch, pull = ArmBatch(task.arm, BATCH), random.normal(size=(BATCH, 3))
        for sim in range(BATCH):
            batch.reset(sim, task.arm.pose_at(task.draw_start(random), data), random)
        goal = batch.tip + 0.03 * pull / np.linalg.norm(pull, axis=1, keepdims=True)
        for _ in range(50):  # by now most pegs lean on a wall
            batch.step(goal, 0 * goal)
        batches.append(batch), goals.append(goal)
        saved.append([array.copy() for array in (batch.world.state, *batch.loop)])
        for sim in range(BATCH):
            first.append(np.zeros(mujoco.mj_stateSize(model, physics)))
            mujoco.mj_getState(model, batch.world.get_data(sim), first[-1], physics)
        torques.append(_record_torques(batch, goal))
    first, torques = np.array(first), np.concatenate(torques)
    outputs = {
        "state": np.zeros((*torques.shape[:2], first.shape[1])),
        "sensordata": np.zeros((*torques.shape[:2], model.nsensordata)),
    }
    applied = mujoco.mjtState.mjSTATE_QFRC_APPLIED.value

    def drive(batch, goal, start):
        for array, value in zip((batch.world.state, *batch.loop), start, strict=True):
            array[:] = value
        batch.refresh()
        for _ in range(CONTROL_STEPS):
            batch.step(goal, 0 * goal)

    with rollout.Rollout(nthread=threads) as theirs, ThreadPoolExecutor(threads) as ours:
        contenders = (
            lambda: list(ours.map(drive, batches, goals, saved)),
            lambda: theirs.rollout(model, datas, first, torques, control_spec=applied, **outputs),
        )
        rates = [], []
        for _ in range(REPEATS):
            for contender, found in zip(contenders, rates, strict=True):
                start = clock()
                contender()
                found.append(torques[..., 0].size / (clock() - start))
    controlled, open_loop = map(statistics.median, rates)
    ends = np.concatenate([batch.qpos for batch in batches])
    assert abs(outputs["state"][:, -1, 1 : 1 + model.nq] - ends).max() < 1e-3  # the same work
    return {
        "ratio": controlled / open_loop,
        "target": 0.85,
        "steps_per_s": round(controlled),
        "rollout_steps_per_s": round(open_loop),
        "share_in_contact": round(float(outputs["sensordata"][..., :3].any(axis=-1).mean()), 2),
    }


def _record_torques(batch, goal):
    import numpy as np

    step, torques = batch.world.step, []

    def recording_step(*arguments, **options):
        torques.append(batch.world.qfrc_applied.copy())
        step(*arguments, **options)

    batch.world.step = recording_step
    for _ in range(CONTROL_STEPS):
        batch.step(goal, 0 * goal)
    del batch.world.step
    return np.stack(torques, axis=1)


def beside_robosuite():
    """One thread each. robosuite runs its own Wipe scene, under its task-space controller."""
    python("robosuite", ROBOSUITE)
    theirs = _run("robosuite", "robosuite")["steps_per_s"]
    ours = stepping(1)["steps_per_s"]
    return {"ratio": ours / theirs, "target": 20, "steps_per_s": ours, "robosuite": theirs}


@functools.cache
def sb3_training():
    python("sb3")
    return _run("sb3", "sb3", *sys.path)["steps_per_s"]


def training(way):
    """Low-level steps a second on peg-maze, learning included and compilation not."""
    theirs, ours = sb3_training(), run("steadyhand", "arm", way)
    return {"ratio": ours["steps_per_s"] / theirs, "target": 10, **ours, "sb3": theirs}


def _train(way):
    from steadyhand.arm.tasks.task import arm_task
    from steadyhand.arm.training.config import ArmConfig
    from steadyhand.arm.training.job import ArmJob
    from steadyhand.arm.training.methods import method_named
    from steadyhand.cores import keep_jax_to_one_thread

    if way == "command":
        keep_jax_to_one_thread()
    job = ArmJob(arm_task("peg-maze"), ArmConfig("peg-maze"), method_named("TD3/C-TD3"))
    while job.steps < 20_000:
        job.iterate()
    done, start, cpu = job.steps, time.perf_counter(), time.process_time()
    while job.steps < 100_000:
        job.iterate()
    seconds = time.perf_counter() - start
    busy = round((time.process_time() - cpu) / seconds, 2)
    return {"steps_per_s": round((job.steps - done) / seconds), "cores_busy": busy}


def _run(peer, *arguments):
    interpreter = BENCHMARKS / ".peers" / peer / "bin" / "python"
    command = [interpreter, BENCHMARKS / "arm_peers.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


ROWS = {
    "arm-stepping-vs-rollout": stepping,
    "arm-stepping-vs-robosuite": beside_robosuite,
    "arm-training-vs-sb3-by-command": lambda: training("command"),
    "arm-training-vs-sb3-from-python": lambda: training("library"),
}

if __name__ == "__main__":
    print(json.dumps(_train(sys.argv[1])))
