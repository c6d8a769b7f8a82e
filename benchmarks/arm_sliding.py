"""Why a tool skips on MuJoCo's default contact: a ball under constant forces does so too.

python benchmarks/arm_sliding.py [RUN]

RUN is a trained `wipe`. It is evaluated as it is, under other low levels, and on a smooth contact.
"""

import sys

import mujoco
import numpy as np

from steadyhand.arm.robot.settings import EXACT, ROUGH
from steadyhand.arm.training.evaluation import evaluate_arm, restore

FORCE, FRICTION = 5.0, 0.3
SMOOTH = 0, 0.95, 5e-5  # an impedance that starts at 0, and is full by 0.05 mm
BALL = """<mujoco><option gravity="0 0 0" {option}/>
<default><geom friction="{friction}" {geom}/></default>
<worldbody><geom type="plane" size="1 1 1"/><body pos="0 0 .01"><geom size=".01" mass="{mass}"/>
<joint type="slide" axis="1 0 0" damping="{drag}"/>
<joint type="slide" axis="0 0 1" damping="{damping}"/></body></worldbody></mujoco>"""
# In SI units. The drag is along the surface, and the damping across it.
PLAIN = {"mass": 8, "speed": 0.05, "drag": 400, "damping": 100, "option": "", "geom": ""}
CHANGES = [
    {},
    *({"damping": damping} for damping in (0, 4000)),
    *({"drag": drag} for drag in (40, 4000)),
    *({"mass": mass} for mass in (1, 0.1)),
    *({"speed": speed} for speed in (0.005, 0.001, 0.0003)),
    {"option": 'cone="elliptic" impratio="10"'},
    {"option": 'timestep=".0002"'},
    {"option": 'integrator="RK4"'},
    {"geom": 'solimp="{} {} {}"'.format(*SMOOTH)},
]


def slide(ball):
    """The normal force's error in N RMS, the share of steps in the air, and the speed in mm/s."""
    model = mujoco.MjModel.from_xml_string(BALL.format(friction=FRICTION, **ball))
    data, rows = mujoco.MjData(model), []
    data.qfrc_applied = ball["drag"] * ball["speed"] + FRICTION * FORCE, -FORCE
    while data.time < 2:
        mujoco.mj_step(model, data)
        rows.append((data.qfrc_constraint[1], data.qvel[0]))
    force, speed = np.transpose(rows[len(rows) // 2 :])
    return np.sqrt(np.mean((force - FORCE) ** 2)), np.mean(force <= 0), 1000 * speed.mean()


def row(name, run, conditions=EXACT, episodes=32):
    found = evaluate_arm(run, conditions, episodes)
    cells = f"{found['success_rate']:.0%}", f"{found['worst_raw_force_rms_N']:.3f}"
    cells += f"{found['worst_force_rms_N']:.3f}", f"{len(found['skipping_episodes'])} of {episodes}"
    print(f"| {name} | {' | '.join(cells)} | {found['peak_force_N']:.0f} |", flush=True)


def main(folder=None):
    print("| The ball | Error, N RMS | In the air | Speed, mm/s |")
    for change in CHANGES:
        print("| {} | {:.2f} | {:.0%} | {:.1f} |".format(change, *slide(PLAIN | change)))
    if folder:
        run = restore(folder)
        print("| The run | Success | Worst error, N RMS | Of 0.1 s means | Skipping | Peak, N |")
        row("default contact", run, episodes=100)
        row("rough", run, ROUGH)
        for share in (0.5, 2):
            gains = run.levels.gains._replace(damping=share * run.levels.gains.damping)
            row(f"{share} times the damping", run._replace(levels=run.levels._replace(gains=gains)))
        run.task.arm.model.geom_solimp[:, :3] = SMOOTH
        row("smooth contact", run, episodes=100)
        row("smooth contact, rough", run, ROUGH)


if __name__ == "__main__":
    main(*sys.argv[1:])
