"""Without an integrator a first-order loop is proved almost exactly, so the attack has no slack."""

import functools

import numpy as np
import pytest
from attack import Attack, broken
from msgspec.structs import replace
from small_loops import first_order, pi_law

import steadyhand
from steadyhand.certificate.checker import verify
from steadyhand.certificate.proof import Partition, SlopeBox
from steadyhand.certificate.scope import Regional
from steadyhand.design.analysis.prove import prove

ONE = np.ones(1)


def two_lags():
    a = np.array([[-1, 0.8], [0.5, -2]])
    return first_order(A=a, B=np.eye(2), A_error=0.1 * abs(a), B_error=None, pi=None)


def cubic(discrete=False):
    def rates(x, u, given):
        return discrete * x + (0.05 if discrete else 1) * (given["k"] * x**3 - x + u)

    keys = {"x_point": [0], "u_point": [0], "state_min": -0.5, "state_max": 0.5, "dt": 0.05}
    keys |= {"reference_min": -0.3, "reference_max": 0.3, "discrete": discrete}
    return steadyhand.nonlinear_plant(rates, parameters={"k": (0.5, 1)}, **keys)


CASES = {
    "delays": (lambda: first_order(delay_max=0.05, A_error=0, B_error=0), None),
    "global": (first_order, None),
    "region": (lambda: first_order(A=1, u_min=-12, u_max=20), Regional(9 * ONE, 20 * ONE, ONE)),
    "regulating": (lambda: first_order(noise=0.02), Regional(9 * ONE, 9 * ONE, 0 * ONE)),
    "blocks": (two_lags, None),
    "blocks in a region": (two_lags, Regional(*np.array([[9.0, 9], [30, 30], [1, 1]]))),
    "blocks regulating": (two_lags, Regional(*np.array([[9.0, 9], [30, 30], [0, 0]]))),
    "nonlinear": (cubic, Regional(0.45 * ONE, 9 * ONE, 0.3 * ONE)),
    "discrete": (functools.partial(cubic, True), Regional(0.45 * ONE, 9 * ONE, 0.3 * ONE)),
}


@functools.cache
def proved(name):
    plant, region = CASES[name][0](), CASES[name][1]
    one, none = np.eye(len(plant.inputs)), np.zeros(0, np.int64)
    law, partition = (
        pi_law(plant, 4 * one, 0 * one),
        Partition(*[np.arange(len(one))] * 3, none),
    )
    return plant, law, prove(plant, law, SlopeBox.around_pi(len(one), 0.02), partition, region)


@pytest.mark.parametrize("name", CASES)
def test_the_attack_comes_close_to_each_claim_and_breaks_none(name):
    claims = verify(*proved(name))
    findings = Attack(*proved(name), claims).findings(steps=20)
    assert not broken(findings) and findings.pop("overshoot") > 0.6
    # With references the ellipsoid is fitted to them, and the tubes inside it are loose.
    loose = claims.region is not None and proved(name)[2].scope.reference.any()
    assert min(used for claim, used in findings.items() if not (loose and "tube" in claim)) > 0.8
    assert not claims.offset_free.any()


@pytest.mark.parametrize("name", ["blocks in a region", "nonlinear"])
def test_the_attack_catches_false_claims_on_blocks_and_nonlinear_plants(name):
    claims = verify(*proved(name))
    region = replace(claims.region, state=claims.region.state * 0.7)
    false = replace(claims, rate=claims.rate**3, measurement_tube=claims.measurement_tube / 50)
    findings = Attack(*proved(name), replace(false, region=region)).findings(steps=20)
    assert broken(findings) == ["rate", "overshoot", "tube", "region"]


@pytest.mark.parametrize("delays", [[0, 0.1], [0.1, 0]])
def test_the_claims_are_those_of_the_worst_cell_wherever_it_comes(delays):
    one, none = np.eye(2), np.zeros(0, np.int64)
    region = Regional(*np.array([[9.0, 9], [9, 9], [0, 0]]))
    plant = first_order(A=-one, B=one, A_error=None, B_error=None, pi=None, delay_max=delays)
    plant = plant.replace(whole_delays=True)
    law, partition = pi_law(plant, 4 * one, 0 * one), Partition(*[np.arange(2)] * 3, none)
    proof = prove(plant, law, SlopeBox.around_pi(2, 0.02), partition, region)
    claims = verify(plant, law, proof)
    cells = [(index, cell) for index, block in enumerate(proof.blocks) for cell in block.cells]
    extents = [
        np.linalg.norm(np.linalg.inv(c.metric)[0]) / claims.region.state[i] for i, c in cells
    ]
    units = [(i, np.linalg.norm(cell.metric[:, 0])) for i, cell in cells]
    assert max(extents) == pytest.approx(1, rel=1e-5)
    assert claims.rate**2 == pytest.approx(max(cell.decay for _, cell in cells))
    assert claims.overshoot == pytest.approx(max(u * claims.region.state[i] for i, u in units))
    assert max(u * claims.region.start[i] for i, u in units) == pytest.approx(1)


@pytest.mark.parametrize("signal", range(4))
def test_each_state_and_input_must_keep_to_its_envelope(signal):
    plant, law, proof = proved("blocks")
    claims, envelope = verify(plant, law, proof), proof.envelope.copy()
    envelope[signal] = 0.99 * np.append(claims.state_tube, claims.command_tube + plant.load)[signal]
    with pytest.raises(steadyhand.NotCertified, match="exceeds the envelope"):
        verify(plant, law, replace(proof, envelope=envelope))


def test_a_region_is_refused_as_soon_as_the_tube_leaves_it():
    plant, law, proof = proved("blocks in a region")
    claims = verify(plant, law, proof)

    def within(share):
        region = replace(proof.scope, input=share * (claims.command_tube + plant.load))
        return verify(plant, law, replace(proof, scope=region))

    assert within(1.001).rate == claims.rate
    with pytest.raises(steadyhand.NotCertified, match="the input can leave"):
        within(0.999)


def test_a_region_may_not_pass_the_models_box_at_all():
    plant, law, proof = proved("nonlinear")
    with pytest.raises(steadyhand.NotCertified, match="outside the model's box"):
        verify(plant, law, replace(proof, scope=replace(proof.scope, state=0.5001 * ONE)))
