import copy
import dataclasses
import itertools

import mujoco
import numpy as np
import pytest

from steadyhand.certificate.checker import verify
from steadyhand.controller import law as control
from steadyhand.controller.arm_law import composite, scratch, task_space_step
from steadyhand.errors import NotCertified
from steadyhand.robot import axis
from steadyhand.runs.arm import certified

FLOOR = '<geom type="box" pos=".6 0 .1101" size=".05 .05 .05" condim="1"/>'  # 0.1 mm into the ball


@pytest.fixture(scope="module")
def cases():
    return certified.proofs(axis.PANDA_MOBILITY)


@pytest.mark.parametrize("period", certified.INNER_PERIODS)
@pytest.mark.parametrize(
    ("stiffness", "gain"), [(0, 1.25), (2500, 1 / 1.2), (2500, 1.25), (300, 1)]
)
def test_the_plant_is_the_loop_that_mujoco_runs(stiffness, gain, period, panda_among, started):
    arm = panda_among(FLOOR * bool(stiffness), stiffness=stiffness or None)
    model = copy.copy(arm.model)
    model.opt.timestep = period
    gains = arm.gains._replace(period=period, deadband=0.0)
    batch = started(dataclasses.replace(arm, model=model))
    subgoal, torque = batch.tip[0] - [0, 0, 0.025 * bool(stiffness)], batch.loop.torque[0]
    at_home = batch.read(0)
    mobility = at_home.jacobian[2] @ np.linalg.solve(at_home.mass, at_home.jacobian[2])

    def run(command):
        def law(_, reading):
            reading = reading._replace(mass=gain * reading.mass)
            task_space_step(np, gains, reading, subgoal, [0, 0, command], torque, scratch(7))
            return torque

        for _ in range(round(0.002 / period)):
            batch.step_with(law)
        velocity = batch.tip_velocity()[0]
        return composite(np, gains, batch.tip[0], velocity, batch.loop.force[0], subgoal)[2]

    rest = [run(0) for _ in range(30)][-1]
    given, state, simulated, modelled = axis.constants(stiffness, gain, mobility), [0, 0, 0], [], []
    for command in np.random.default_rng(0).uniform(-0.003, 0.003, 25):
        state = axis.advance(state, [command], given, period)
        modelled.append(axis.measure(state, given))
        simulated.append(run(command) - rest)
    # MuJoCo's contact also acts like a mass of 4 g, which the plant leaves out.
    assert abs(np.subtract(simulated, modelled)).max() < 0.04 * abs(np.array(modelled)).max()


def test_every_stated_case_lies_in_the_proved_box(cases):
    box = {q.name: (q.low, q.high) for q in cases[0][0].model.parameters}
    ranges = (0, axis.CERTIFIED_STIFFNESS), (1 / 1.2, 1 / 0.8), (0, axis.PANDA_MOBILITY)
    for case in itertools.product(*(np.linspace(*ends, 5) for ends in ranges)):
        for name, value in axis.constants(*case).items():
            assert box[name][0] <= value <= box[name][1]


def test_the_mobility_bound_holds_over_both_scenes(maze, push, started):
    for task in (maze, push):
        assert axis.mobility_bound(task.arm) == axis.PANDA_MOBILITY
        for corner in itertools.product((0.53, 0.68), (-0.09, 0.09), (0.13, 0.22)):
            reading = started(task.arm, np.array(corner)).read(0)
            lightest = 0.8 * reading.mass
            mobility = reading.jacobian[:3] @ np.linalg.solve(lightest, reading.jacobian[:3].T)
            assert np.diag(mobility).max() < axis.PANDA_MOBILITY


def test_switching_slopes_and_saturation_keep_the_proved_rate(cases):
    (plant, proof), law, random = cases[0], axis.axis_pi(), np.random.default_rng(0)
    rate = verify(plant, law, proof).rate
    count, steps = 2000, 400
    given = {q.name: random.choice(np.linspace(q.low, q.high, 9), count) for q in plant.factors}
    state = np.outer([0.01, 0.1, 0], random.normal(size=count))
    memory = control.start(np, law, np.zeros((count, 1)), np.zeros((count, 1)))
    sizes = []
    for _ in range(steps):
        y = axis.measure(state, given)[:, None]
        signals = control.sense(np, law, memory, y, 0 * y)
        z, s = signals.proportional, signals.integral
        # Each slope takes the face of the box that pushes the error further out.
        command = z * np.where(z * y > 0, 1.3, 0.7) + s * np.where(s * y > 0, 1.3, 0.7)
        memory, command = control.act(np, law, memory, signals, command, None)
        state = np.array(axis.advance(state, command.T, given))
        sizes.append(abs(state[0]) + abs(state[1]) + abs(memory.integral[:, 0]))
    assert (sizes[-1] < sizes[0] * rate**steps).all()


def test_the_proof_does_not_pass_for_a_stiffer_wall(cases, monkeypatch):
    monkeypatch.setattr(axis, "CERTIFIED_STIFFNESS", 20_000.0)
    with pytest.raises(NotCertified):
        verify(axis.axis_plant(axis.PANDA_MOBILITY), axis.axis_pi(), cases[0][1])


def test_a_scene_stiffer_than_the_proof_is_named_in_the_certificate():
    assert "not in the proved range" in certified.scope(1.25, 5000)[0]
    assert "not in the proved range" in certified.scope(1.25, None)[0]
    assert "not in the proved range" not in " ".join(certified.scope(1.25, 2000))


def test_mujocos_integrator_is_the_one_that_the_plant_models(maze):
    assert maze.arm.model.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER
    assert maze.arm.model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP
