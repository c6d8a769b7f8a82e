"""The words claim no more than the numbers."""

import numpy as np
import pytest
from msgspec.structs import replace
from small_loops import designed, first_order, pi_law

import steadyhand
from steadyhand import documents
from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.proof import Claims, Extent, Proof, SlopeBox
from steadyhand.certificate.scope import Regional
from steadyhand.certificate.statement import Certificate
from steadyhand.certificate.storage import SavedCertificate
from steadyhand.controller.storage import read_controller
from steadyhand.runs import saved
from steadyhand.signals import Signal


def words(allowed, reached, rate=0.9, **keys):
    """The statement of a regional certificate whose premises and conclusions have these radii."""
    allowed, reached, one = np.array(allowed), np.array(reached), np.eye(len(allowed))
    keys |= {"load": allowed, "noise": allowed, "A_error": None, "B_error": None, "pi": None}
    plant = first_order(A=-one, B=one, **keys)
    region, box = Regional(reached, reached, allowed), SlopeBox.around_pi(len(one), 0.1236)
    extent = Extent(allowed, reached, reached)
    claims = Claims(rate, 2.341, reached, reached, reached, extent, reached > 0)
    case = ProvedCase(plant, Proof(box, None, region, reached, ()), claims)
    return repr(Certificate(pi_law(plant, one, one), (case,)))


def test_premises_are_rounded_inward_and_conclusions_outward():
    text = words([0.9996], [1.231], rate=0.91234561)
    assert text.count("±0.999 on") == 4 and text.count("±1.24 on") == 2 and "(99% of" in text
    assert text.count("0.877 to 1.12") == 2 and "overshoot constant 2.35" in text
    assert "factor of 0.9123457 " in text and "at most 0.546 s" in text
    assert "factor of 0.999999996 " in words([1.0], [1.0], rate=1 - 4e-9)
    assert words([0.1 + 0.2], [0.1 + 0.2]).count("±0.3 on") == 6


def test_of_many_signals_the_narrowest_premises_and_the_widest_conclusions_are_named():
    radii = [0.5, 0.1, 0.4, 0.2, 0.3]
    text, rest = words(radii, radii), "and no more on the other 2"
    assert f"from within ±0.1 on state 1, ±0.2 on state 3, ±0.3 on state 4 {rest}" in text
    assert f"load within ±0.1 on u1, ±0.2 on u3, ±0.3 on u4 {rest}" in text
    assert f"by at most ±0.5 on y0, ±0.4 on y2, ±0.3 on y4 {rest}" in text


def test_delays_that_differ_are_not_stated_as_one_range():
    caveat = "0 to 0.1 s (each input has its own part"
    assert "any time in that range. It is constant" in words([1], [1], delay_max=0.1)
    assert "a whole number of periods" in words([1], [1], delay_max=0.1, discrete=True)
    assert caveat in words([1, 1], [1, 1], delay=[0, 0.1])
    assert caveat not in words([1, 1], [1, 1], delay_max=0.1)


@pytest.mark.parametrize(
    ("change", "condition"),
    [
        ({"time_unit": "min"}, "period"),
        ({"inputs": (Signal("u0", "kV"),)}, "signals"),
        ({"measurements": (Signal("another"),)}, "signals"),
        ({"kind": "arm"}, "not the core"),
        ({"kind": "new"}, "unknown kind"),
    ],
)
def test_a_certificate_speaks_only_of_a_controller_with_its_units(change, condition, tmp_path):
    saved.save(tmp_path, designed("limited"), designed("limited").law)
    certificate = documents.read(tmp_path, "certificate", SavedCertificate)
    checksum = documents.write(tmp_path, "controller", replace(read_controller(tmp_path), **change))
    documents.write(tmp_path, "certificate", replace(certificate, controller_checksum=checksum))
    with pytest.raises(steadyhand.NotCertified, match=condition):
        steadyhand.check(tmp_path)
