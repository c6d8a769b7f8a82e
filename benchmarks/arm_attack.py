"""The attack of docs/contact.md: the certificate through contact, tried in MuJoCo.

python benchmarks/arm_attack.py [RUNS] [TASK]

A Panda presses a plate into a corner of three tilted walls, with a fixed subgoal. Each run draws
the subgoal, the walls' tilt, each link's mass and a network, and the tip is struck four times.
The gains are designed for the default requirements, or for those of TASK.
"""

import dataclasses
import sys
from typing import NamedTuple

import mujoco
import numpy as np

from steadyhand.arm.admittance import law, planner
from steadyhand.arm.admittance.certificate import ContactCertificate
from steadyhand.arm.admittance.design import design
from steadyhand.arm.admittance.requirements import ContactRequirements
from steadyhand.arm.admittance.travel import Seen
from steadyhand.arm.robot.batch import ArmBatch
from steadyhand.arm.robot.kernels import FORCE
from steadyhand.arm.robot.model import build_arm
from steadyhand.arm.robot.settings import Conditions
from steadyhand.arm.tasks import mounting
from steadyhand.arm.tasks.task import SCENES, arm_task
from steadyhand.controller.law import Core

GAP = 0.002  # m, from the tool to each wall
STRAINED = Conditions(mass_error=0.2, force_delay=0.004)


class Outcome(NamedTuple):
    """For each run. The first three are of its last second."""

    ripple: np.ndarray  # N, peak to peak
    speed: np.ndarray  # m/s
    resting: np.ndarray  # N, of the scaled wrench
    changes: np.ndarray  # how often contact was made or broken, by control steps


def corner(stiffness=0, friction=0.0):
    """Three balls on the Panda's flange, over a floor and beside two walls."""
    spec = mounting.mounted(SCENES["wipe"], None, "tip")
    spec.delete(spec.body("dome"))
    for at in ((0.04, 0, 0.08), (0, 0.04, 0.08)):
        spec.body("tool/tool").add_geom(pos=at, size=[0.01] * 3)
    for normal, distance in (((0, 0, 1), 0.01), ((-1, 0, 0), 0.05), ((0, 1, 0), 0.05)):
        turn = np.zeros(4)
        mujoco.mju_quatZ2Vec(turn, np.array(normal, float))
        at = np.array([0.529514, 0, 0.302717]) - (distance + GAP) * np.array(normal)
        wall = spec.worldbody.add_body(pos=at, quat=turn)
        wall.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[1] * 3, contype=0)
    for geom in spec.geoms:
        geom.condim, geom.friction[0] = (3, friction) if friction else (1, 1)
    return build_arm(spec, mounting.TIP, stiffness, False)


def extreme_core(random, share):
    """Every slope is on a face of the box."""
    slopes = 1 + share * random.choice([-1.0, 1.0], (2, 3, 3, 1))
    offset = random.normal(0, 1, (3, 3, 1))
    return Core(*slopes, offset - offset.max(axis=1).min())


def press(arm, gains, core, count, seconds, random, conditions=STRAINED):
    batch, memory = ArmBatch(arm, count, conditions, moments=True), law.blank(count)
    for sim in range(count):
        for wall in batch.vary("body_quat")[sim, -3:]:
            mujoco.mju_quatIntegrate(wall, random.uniform(-0.01, 0.01, 3), 1)
        batch.reset(sim, arm.home, random)
    memory.subgoal[:] = tip = np.hstack([batch.tip, batch.tip_rotation])
    way = random.normal([1, -1, -2, 0, 0, 0], 0.7, (count, 6))
    far = gains._replace(reach=max(gains.reach, 5 * GAP))  # a short reach would barely touch
    seen = Seen(tip, tip, memory.reference, memory.felt, np.zeros((count, 2)))
    target = planner.aim(far, planner.View((), 1, 1, 1), seen, 1e3 * way)
    forces, speeds, steps = [], [], round(seconds / 0.02)
    for step in range(steps):
        if step in (50, 65, 80, 95):
            batch.qvel[:, arm.dofs] += random.normal(0, 0.2, (count, len(arm.dofs)))
            batch.refresh()
        batch.step_admittance(gains, core, memory, target, np.zeros((count, 6)))
        forces.append(batch.loop.peaks[:, FORCE].copy())
        speeds.append(np.linalg.norm(batch.tip_velocity(), axis=1))
    resting = np.linalg.norm(batch.loop.force / np.repeat([1, gains.lever], 3), axis=1)
    changes = np.diff(np.array(forces) > 0, axis=0).sum(axis=0)
    last = np.ptp(forces[-50:], axis=0), np.max(speeds[-50:], axis=0)
    return Outcome(*last, resting, changes)


def hasty(gains):
    """The negative control: the compliance and the bandwidth of the three-axis controller."""
    return gains._replace(compliance=0.08, cutoff=40.0)


def main(runs="200", task=None):
    asked = arm_task(task).requirements if task else ContactRequirements()
    random = np.random.default_rng(0)
    found = design(corner(), asked)
    bound = ContactCertificate(name="", gains=found.gains, envelope=found.envelope, decay=1)
    print(found.gains, found.envelope, f"bound {bound.resting_force[0]:.2f} N", sep="\n")
    print("| Contact | Gains | At rest | Worst ripple, N | Resting, N | Changes |")
    rubbing = dataclasses.replace(STRAINED, joint_friction=0.3)
    for label, arm, conditions in (
        ("MuJoCo's default", corner(), STRAINED),
        ("50,000 N/m a point", corner(50_000), STRAINED),
        ("Default, with friction 0.5 and in the joints", corner(friction=0.5), rubbing),
    ):
        for name, gains in (("Designed", found.gains), ("Negative control", hasty(found.gains))):
            cores = (extreme_core(random, 0.3) for _ in range(int(runs) // 10))
            parts = [press(arm, gains, core, 10, 15, random, conditions) for core in cores]
            all_ = Outcome(*np.concatenate(parts, axis=1))
            rests = ((all_.ripple < 0.1) & (all_.speed < 1e-4)).sum()
            worst = (f"{np.max(each):.3g}" for each in (all_.ripple, all_.resting))
            cells = label, name, f"{rests} of {runs}", *worst, f"{all_.changes.sum():.0f}"
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
