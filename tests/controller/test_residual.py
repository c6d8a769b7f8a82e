"""What holds of the learned part by construction, so for any weights."""

import functools

import numpy as np
import pytest
from small_loops import designed, first_order, random_law

from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.checker import verify
from steadyhand.certificate.statement import Certificate
from steadyhand.controller import law as control
from steadyhand.controller.build import feature_layout, is_feedforward
from steadyhand.controller.residual import Residual
from steadyhand.controller.storage import pack, unpack
from steadyhand.design.design import design
from steadyhand.design.learned_part import with_learned_part
from steadyhand.errors import InputError, NotCertified
from steadyhand.simulation.task import Task

STEPS = np.arange(120)
MOVES = {
    "step": 1.0 + 0 * STEPS,
    "two steps": 1.0 - 1.5 * (STEPS > 3),
    "ramp": np.minimum(STEPS / 40, 1),
    "sine": np.sin(STEPS / 5),
}


@functools.cache
def measured(feedback=True):
    plant = first_order(E=1, disturbance=0.5, measured=True, u_min=-30, u_max=30)
    return with_learned_part(design(Task(plant), grow=False), residual=feedback)


def with_weights(start, size=0.2):
    return random_law(start, size=size)._replace(core=start.law.core)


def response(law, references, rest=0.0, load=0.0, disturbances=0 * STEPS):
    """x' = -x + u + load + d from rest: the output less `rest`, and what the learned part adds."""
    x, found = np.array([rest]), []
    state = control.take_over(np, law, x, x, x - load, np.zeros(1))
    for r, d in zip(references, disturbances, strict=False):
        signals = x, np.array([rest + r]), np.array([d])
        without = control.step(np, law._replace(residual=None), state, *signals)[1]
        state, command = control.step(np, law, state, *signals)
        x = x + 0.05 * (command + load + d - x)
        found.append([x[0] - rest, (command - without)[0]])
    return np.array(found).T


def certificate(start, law):
    plant = start.task.plant
    return Certificate(law, (ProvedCase(plant, start.proof, verify(plant, law, start.proof)),))


@pytest.mark.parametrize("move", MOVES)
def test_a_response_is_the_same_at_any_size_from_any_rest_under_any_load(move):
    law, references = with_weights(measured()), MOVES[move]
    small = response(law, 0.005 * references) / 0.005
    assert abs(small[1]).max() > 0.1
    np.testing.assert_allclose(response(law, 0.05 * references) / 0.05, small, atol=0.01)
    loaded = response(law, 0.005 * references, rest=0.7, load=-6.0) / 0.005
    np.testing.assert_allclose(loaded, small, atol=1e-6)


def test_a_step_does_not_depend_on_how_long_the_reference_has_rested():
    law = with_weights(measured())
    early, late = (response(law, 0.1 * (wait <= STEPS))[:, wait:][:, :50] for wait in (0, 61))
    np.testing.assert_allclose(early, late, atol=1e-12)


def test_it_acts_on_a_measured_disturbance_and_not_on_a_load():
    law = with_weights(measured())
    assert abs(response(law, 0 * STEPS, disturbances=0.2 * (STEPS > 5))[1]).max() > 0.01
    state, zero = control.take_over(np, law, *np.zeros((4, 1))), np.zeros(1)
    for y in np.random.default_rng(0).normal(size=(20, 1)):
        core = control.step(np, law._replace(residual=None), state, y, zero, zero)[1]
        state, command = control.step(np, law, state, y, zero, zero)
        assert command == core


def test_it_leaves_to_the_core_an_error_that_no_move_explains():
    law, zero = with_weights(measured(), size=3.0), np.zeros(1)

    def push(y):
        state = control.take_over(np, law, zero, zero, zero, zero)
        signals = state, np.array([y]), np.array([0.01]), zero
        whole, core = (control.step(np, x, *signals)[1] for x in (law, law._replace(residual=None)))
        return abs(whole - core)[0]

    assert min(push(y) for y in (-0.004, 0.0, 0.02)) > 0.01
    assert [push(y) for y in (-1.0, -0.021, 0.041, 1.0)] == [0, 0, 0, 0]


@pytest.mark.parametrize("explained", [3.0, 3.1, np.nan])
def test_a_saved_gate_that_could_raise_the_action_past_1_is_refused(explained):
    law = with_weights(measured())
    law = law._replace(residual=law.residual._replace(explained=np.array(explained)))
    with pytest.raises(InputError, match="explain"):
        unpack(pack(law))


def test_the_stated_gain_and_life_are_reached_and_not_passed():
    start = measured(feedback=False)
    law = with_weights(start, size=300.0)
    figures = certificate(start, law).summary()["residual"]
    law = law._replace(frame=law.frame._replace(command_min=-np.inf, command_max=np.inf))
    references = 1e-3 * np.random.default_rng(0).normal(size=200).cumsum()
    push, bound = response(law, references, disturbances=np.zeros(200))[1], [0.0]
    for move in abs(np.diff(references, prepend=0)):
        faded = bound[-1] * np.exp(-0.05 / figures["time_constant"])
        bound.append(faded + figures["cap"][0] * move / figures["move"][0])
    assert 0.99 < (abs(push) / bound[1:]).max() <= 1
    push = response(law, np.full(3000, 1e3), disturbances=np.zeros(3000))[1]
    assert abs(push).max() == pytest.approx(figures["cap"][0])
    assert (np.flatnonzero(push)[-1] + 1) * 0.05 == pytest.approx(figures["life"])


def test_a_feedforward_is_the_same_whatever_the_plant_does():
    start = measured(feedback=False)
    law, pushes = with_weights(start), []
    for y in np.random.default_rng(0).normal(0, 0.3, (2, 50, 1)):
        state, own = control.take_over(np, law, y[0], np.zeros(1), y[1], np.zeros(1)), []
        for k in range(50):
            given = y[k], MOVES["sine"][k : k + 1], np.array([0.1 * (k > 9)])
            without = control.step(np, law._replace(residual=None), state, *given)[1]
            state, command = control.step(np, law, state, *given)
            own.append(command - without)
        pushes.append(own)
    np.testing.assert_allclose(*pushes, atol=1e-12)
    assert np.abs(pushes).max() > 0.1 and "contract at every instant" in repr(
        certificate(start, law)
    )


@pytest.mark.parametrize("seen", ["output", "command", "error", "limit"])
def test_one_feature_of_the_plant_ends_the_claim_of_a_feedforward(seen):
    start = measured(feedback=False)
    law = with_weights(start)
    at, gather = feature_layout(law.residual), law.residual.gather.copy()
    places = {"output": at.sums[1, 2], "command": at.sums[0, 3], "limit": at.nearness[1, 0]}
    gather[0, 1] = places.get(seen, at.error[0])
    law = law._replace(residual=law.residual._replace(gather=gather))
    assert not is_feedforward(law) and "every instant" not in repr(certificate(start, law))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"watch": -np.ones((2, 1))}, "can be negative"),
        ({"floor": np.array(0.0)}, "need not end"),
        ({"ceiling": np.array(np.inf)}, "need not end"),
        ({"ceiling": np.array(-2.0)}, "can be negative"),
        ({"fade": np.array(1.0)}, "does not fade"),
        ({"keep": np.array([0, 0.5, 0.9, 1.1])}, "memory does not fade"),
    ],
)
def test_each_premise_is_needed(change, words):
    start = measured()
    law = with_weights(start)
    with pytest.raises(NotCertified, match=words):
        certificate(start, law._replace(residual=law.residual._replace(**change)))


def _uncapped(self, xp, level):
    return self.cap * level


def _lingering(self, xp, level):
    return self.cap * xp.minimum(level, 1.0) ** 0.9


def _refilled_by_the_output(self, xp, budget, watched, spend=Residual.spend):
    after = spend(self, xp, budget, watched)
    return after._replace(level=after.level + 1e-3 * abs(watched[..., 2:3]))


def _forgetful(self, xp, budget, watched, spend=Residual.spend):
    return spend(self, xp, budget, watched)._replace(history=budget.history)


def _peeking(self, xp, budget, error, room, reference, features=Residual.features):
    return features(self, xp, budget, error, room, reference) + 1e-3 * xp.tanh(error)


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        ("authority", _uncapped),
        ("authority", _lingering),
        ("spend", _refilled_by_the_output),
        ("spend", _forgetful),
        ("features", _peeking),
    ],
)
def test_the_checker_holds_the_code_to_the_claims(method, fault, monkeypatch):
    start = measured(feedback=False)
    law = with_weights(start, size=3.0)
    certificate(start, law)
    monkeypatch.setattr(Residual, method, fault)
    with pytest.raises(NotCertified, match="law: the code"):
        certificate(start, law)


@pytest.mark.parametrize(
    "key", ["watch", "keep", "unit", "group", "integrated", "gather", "direct"]
)
def test_arrays_that_do_not_fit_are_refused(key):
    arrays = pack(random_law(designed("ring")))
    unpack(arrays)
    wrong = arrays[f"residual.{key}"][None] if key == "keep" else arrays[f"residual.{key}"][1:]
    with pytest.raises(InputError, match="wrong shape"):
        unpack(arrays | {f"residual.{key}": wrong})


def test_each_block_of_a_large_plant_has_its_own_budget():
    start = designed("ring")
    law, zero, r = with_weights(start), np.zeros(13), 0.01 * np.eye(13)[4]
    state = control.start(np, law, zero, zero)
    whole, core = (
        control.step(np, x, state, zero, r)[1] for x in (law, law._replace(residual=None))
    )
    assert np.flatnonzero(whole - core).tolist() == [4]
