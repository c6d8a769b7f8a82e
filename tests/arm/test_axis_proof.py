import copy
import dataclasses
import itertools

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

import steadyhand
from steadyhand import documents
from steadyhand.arm.control.storage import unpack_arm
from steadyhand.arm.control.task_space import composite, scratch, task_space_step
from steadyhand.arm.proof import axis as model_of
from steadyhand.arm.proof import certified
from steadyhand.arm.proof import plant as axis
from steadyhand.certificate.checker import verify
from steadyhand.certificate.storage import SavedCertificate, publish
from steadyhand.controller import law as control
from steadyhand.controller.storage import read_controller
from steadyhand.errors import NotCertified

FLOOR = '<geom type="box" pos=".6 0 .1101" size=".05 .05 .05" condim="1"/>'  # 0.1 mm into the ball


def axis_of(gains):
    return model_of.Axis(*(getattr(gains, name) for name in model_of.Axis._fields))


@pytest.fixture(scope="module")
def cases():
    return certified.proofs(axis.PANDA_MOBILITY)


@pytest.mark.parametrize("period", certified.INNER_PERIODS)
@pytest.mark.parametrize(
    ("stiffness", "gain"), [(0, 1.25), (2500, 1 / 1.2), (2500, 1.25), (300, 1)]
)
def test_the_plant_is_the_loop_that_mujoco_runs(stiffness, gain, period, panda_among, started):
    arm = panda_among(FLOOR * bool(stiffness), stiffness=stiffness)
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
    given = axis_of(gains).constants(stiffness, gain, mobility).values()
    graph = axis.axis_plant(axis.PANDA_MOBILITY, period).model.graph
    state, simulated, modelled = [0, 0, 0], [], []
    for command in np.random.default_rng(0).uniform(-0.003, 0.003, 25):
        state = graph.evaluate(np, [*state, command, *given])[:3]
        modelled.append(graph.evaluate(np, [*state, 0, *given])[3])
        simulated.append(run(command) - rest)
    # MuJoCo's contact also acts like a mass of 4 g, which the plant leaves out.
    assert abs(np.subtract(simulated, modelled)).max() < 0.04 * abs(np.array(modelled)).max()


def test_every_stated_case_lies_in_the_proved_box(cases, maze):
    box = {q.name: (q.low, q.high) for q in cases[0][0].model.parameters}
    ranges = (0, model_of.CERTIFIED_STIFFNESS), (1 / 1.2, 1 / 0.8), (0, axis.PANDA_MOBILITY)
    for case in itertools.product(*(np.linspace(*ends, 5) for ends in ranges)):
        for name, value in axis_of(maze.arm.gains).constants(*case).items():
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
    given = [random.choice(np.linspace(q.low, q.high, 9), count) for q in plant.factors]
    state = np.outer([0.01, 0.1, 0], random.normal(size=count))
    memory = control.start(np, law, np.zeros((count, 1)), np.zeros((count, 1)))
    sizes = []
    for _ in range(steps):
        y = plant.model.graph.evaluate(np, [*state, 0, *given])[3][:, None]
        signals = control.sense(np, law, memory, y, 0 * y)
        z, s = signals.proportional, signals.integral
        # Each slope takes the face of the box that pushes the error further out.
        command = z * np.where(z * y > 0, 1.3, 0.7) + s * np.where(s * y > 0, 1.3, 0.7)
        memory, command = control.act(np, law, memory, signals, command, None)
        state = plant.model.graph.evaluate(np, [*state, *command.T, *given])[:3]
        sizes.append(abs(state[0]) + abs(state[1]) + abs(memory.linear[:, 0]))
    assert (sizes[-1] < sizes[0] * rate**steps).all()


def test_the_proof_does_not_pass_for_a_stiffer_wall(cases, monkeypatch):
    monkeypatch.setattr(model_of, "CERTIFIED_STIFFNESS", 20_000.0)
    with pytest.raises(NotCertified):
        verify(axis.axis_plant(axis.PANDA_MOBILITY), axis.axis_pi(), cases[0][1])


def test_the_words_on_what_is_not_proved_follow_the_saved_settings(pretrained):
    settings = unpack_arm(read_controller(pretrained / "peg-maze"))[1]

    def words(**changes):
        return " ".join(model_of.not_proved(replace(settings, **changes), 1.25))

    assert "not in the proved range" in words(stiffness=5000)
    assert "not in the proved range" in words(stiffness=None)
    assert "not in the proved range" not in words(stiffness=2000)
    assert "the 0.5 N deadband" in words(gains=settings.gains._replace(deadband=0.5))


def save_again(source, folder, settings=(), gains=(), plants=()):
    """A run with these changes, and with checksums that agree with them."""
    saved = read_controller(source)
    changed = unpack_arm(saved)[1].gains._replace(**dict(gains))
    saved = replace(saved, settings=saved.settings | dict(settings) | {"gains": changed})
    certificate = documents.read(source, "certificate", SavedCertificate)
    cases = tuple(replace(c, plant=c.plant.replace(**dict(plants))) for c in certificate.cases)
    checksum = documents.write(folder, "controller", saved)
    documents.write(folder, "certificate", SavedCertificate(checksum, certificate.notes, cases))
    return saved, [(case.plant, case.proof) for case in cases]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"gains": {"approach": 1.001}}, "saved gains"),
        ({"gains": {"bandwidth": 400.0}}, "saved gains"),
        ({"gains": {"compliance": 0.8}}, "saved gains"),
        ({"gains": {"compliance": 0.079}}, "saved gains"),
        ({"gains": {"compliance": 0.0}}, "saved gains"),
        ({"gains": {"bandwidth": 80.0, "compliance": 0.04}}, "saved gains"),
        ({"gains": {"period": 0.004}}, "not among its periods"),
        ({"settings": {"periods": [0.002, 0.01]}}, "period of 0.01 s"),
        ({"settings": {"periods": [0.002, 0.003]}}, "does not divide"),
        ({"settings": {"periods": [0.002, 0.0]}}, "does not divide"),
        ({"settings": {"low_level": "none"}}, "not the core"),
        ({"plants": {"delay_min": np.array([1]), "delay_max": np.array([1])}}, "saved gains"),
    ],
)
def test_a_proof_does_not_pass_for_an_arm_that_runs_otherwise(changes, words, pretrained, tmp_path):
    saved, cases = save_again(pretrained / "peg-maze", tmp_path, **changes)
    with pytest.raises(NotCertified, match=words):
        steadyhand.check(tmp_path)
    with pytest.raises((NotCertified, steadyhand.InputError), match=words):
        publish(tmp_path, saved, cases, outer=model_of.verify_arm)


def test_the_mobility_is_read_from_the_proved_plant(pretrained):
    settings = unpack_arm(read_controller(pretrained / "peg-maze"))[1]
    plants = [axis.axis_plant(2.5, period) for period in settings.periods]
    assert model_of.require_own_axis(settings, plants) == pytest.approx(2.5)
    with pytest.raises(NotCertified, match=r"period of 0\.001 s"):
        model_of.require_own_axis(settings, [plants[0], axis.axis_plant(1.25, 0.001)])


def test_mujocos_integrator_is_the_one_that_the_plant_models(maze):
    assert maze.arm.model.opt.integrator == mujoco.mjtIntegrator.mjINT_EULER
    assert maze.arm.model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_EULERDAMP
