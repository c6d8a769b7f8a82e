"""The bounds on float32's rounding, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from steadyhand.certificate.roundoff import ONE, UNIT, Bound, Form, Roundoff, carry_size
from steadyhand.plants.scalars import Program
from steadyhand.plants.symbol import Symbol
from steadyhand.plants.tape import Tape

RATIONAL = {"add": Fraction.__add__, "subtract": Fraction.__sub__, "multiply": Fraction.__mul__}
RATIONAL |= {"maximum": max, "minimum": min, "negative": Fraction.__neg__}


def program_of(function, count):
    tape = Tape()
    state = tape.input((count,))
    result = np.stack(function(Symbol(tape, state)))
    return Program(tape, {"state": state}, {"out": result.slots}, float32=True)


def analysed(program, centres, saturating=True):
    given = {
        node: Bound(centres[i], Form({i: 1.0})) for i, node in enumerate(program.reads["state"])
    }
    return Roundoff(program, given, {}, saturating)


def at(form, signals):
    return sum(value * (1 if key == ONE else abs(signals[key])) for key, value in form.items())


def evaluated(program, inputs, rounds, fuses=lambda: False):
    """Each node's value. Where `fuses`, a sum reads a product before its rounding."""
    whole, values = [], []
    for kind, arguments, value, (_, place) in program.nodes:
        if kind in ("input", "constant"):
            whole.append(Fraction(float(inputs[place]) if kind == "input" else value))
        else:
            sums = kind in ("add", "subtract")
            fused = [sums and program.nodes[i].kind == "multiply" and fuses() for i in arguments]
            operands = [whole[i] if one else values[i] for i, one in zip(arguments, fused)]  # noqa: B905
            whole.append(RATIONAL[kind](*operands))
        values.append(Fraction(float(np.float32(whole[-1]))) if rounds else whole[-1])
    return values


def random_function(rng):
    def function(x):
        values = [*x]
        for _ in range(25):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            gain = rng.normal() * 10.0 ** rng.integers(-2, 2)
            choices = a + b, a - b, gain * a, a + gain, -a, np.maximum(a, b), np.minimum(a, gain)
            values.append(choices[rng.integers(len(choices))])
        return values[len(x) :]

    return function


def test_no_result_of_a_random_program_leaves_its_bound_and_some_come_near():
    rng, nearest = np.random.default_rng(0), 0.0
    for _ in range(40):
        program, centres = program_of(random_function(rng), 3), rng.normal(size=3) * [0, 1, 100]
        bounds = analysed(program, centres).bounds
        for _ in range(8):
            inputs = np.float32(centres + rng.normal(size=3) * 10.0 ** rng.integers(-4, 3, 3))
            exact = evaluated(program, inputs, rounds=False)
            computed = evaluated(program, inputs, True, lambda: rng.random() < 0.5)
            for node in program.writes["out"]:
                centre, radius, error = bounds[node]
                radius, error = (at(form, inputs - centres) for form in (radius, error))
                assert abs(exact[node] - centre) <= radius + 1e-14 * (radius + abs(centres).max())
                assert abs(computed[node] - exact[node]) <= error
                nearest = max(nearest, error and abs(computed[node] - exact[node]) / error)
    assert nearest > 0.9


def test_a_compensated_sum_keeps_to_its_bounds_whichever_term_is_larger():
    def summed(x):
        total = x[0] + x[1]
        return total, x[1] - (total - x[0])

    program, rng = program_of(summed, 2), np.random.default_rng(0)
    error = analysed(program, [0, 0]).sum_error(*program.writes["out"])
    assert error[0] < 3 * UNIT**2 and UNIT <= error[1] < 1.01 * UNIT
    s = rng.normal(size=200_000)
    d = s * np.where(
        rng.random(len(s)) < 0.5, -rng.uniform(0.3, 3, len(s)), 2 ** rng.uniform(-27, 27, len(s))
    )
    s, d = np.float32([s, d]).astype(float)
    total, carry = program.run({"state": np.stack([s, d], axis=1)})["out"].astype(float).T
    assert (abs(total - s - d + carry) <= at(error, [s, d])).all()
    assert (abs(carry) <= at(carry_size(Form({0: 1.0})), [total + carry])).all()


@pytest.mark.parametrize(
    "function",
    [lambda x: x[0] * x[1], lambda x: x[0] / x[1], lambda x: np.where(x[0] < x[1], x[0], 2.0)],
)
def test_what_has_no_rule_has_no_bound(function):
    program = program_of(lambda x: [function(x) + 1], 2)
    assert analysed(program, [0, 1]).error(program.writes["out"][0]) is None


def test_a_gain_that_could_overflow_and_a_sum_that_is_not_compensated_have_no_bound():
    program = program_of(lambda x: [1e10 * x[0], x[0] + x[1], x[1] - (x[0] + x[1] - x[1])], 2)
    roundoff, (large, *pair) = analysed(program, [0, 0]), program.writes["out"]
    assert roundoff.error(large) is None and roundoff.sum_error(*pair) is None


def test_tanh_is_near_and_never_reaches_1():
    x = np.concatenate([np.linspace(-8, 8, 200_001), np.geomspace(1e-30, 1e30, 999), [np.inf]])
    program = program_of(lambda x: [np.tanh(x[0])], 1)
    y = program.run({"state": x[:, None]})["out"][:, 0]
    assert (abs(y - np.tanh(x)) <= 6e-6 * abs(np.tanh(x))).all() and abs(y).max() < 1 - 2e-6
    assert np.isnan(program.run({"state": np.array([np.nan])})["out"])
