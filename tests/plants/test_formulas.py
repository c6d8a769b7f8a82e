"""A model in a plant file is the same as its function in Python, or the error names the key."""

import math

import numpy as np
import pytest
from click.testing import CliRunner
from range_plants import PLANTS

import steadyhand
from steadyhand.certificate.wording import states_of
from steadyhand.cli import init
from steadyhand.plants.formulas import FUNCTIONS, formula
from steadyhand.plants.recording import record

TANK = """
dt = 0.01
inputs = "coolant"
x_point = { T = 345 }
tracked = "T"
u_min = 270
u_max = 330
y_max = { T = 385 }
reference_min = 325
reference_max = 365
[rates]
c = "1 - c - reaction"
T = "350 - T + 5e4 / capacity * reaction + UA / (100 * capacity) * (coolant - T)"
[definitions]
reaction = "lambda * c"
lambda = "k0 * exp(-E / T)"
[constants]
capacity = "1000 * 0.239"
[parameters]
UA = [4.75e4, 5.25e4]
k0 = [6.84e10, 7.56e10]
E = 8750
"""
ARM = """
dt = 0.005
inputs = ["t1", "t2"]
x_point = { q1 = 0, q2 = 0 }
tracked = ["q1", "q2"]
reference_min = -1.5
reference_max = 1.5
[rates]
q1 = "w1"
q2 = "w2"
w1 = "t1 - w1/2 + h*w2*(2*w1 + w2) - (4 + load)*9.81*L*cos(q1) - forearm"
w2 = "t2 - w2/2 - h*w1^2 - forearm"
[mass_matrix]
w2 = ["tip", "tip*(1 + cos(q2))"]
w1 = ["tip*(1 + cos(q2))", "2*L^2 + 2*tip*(1 + cos(q2))"]
[definitions]
L = 0.4
tip = "(2 + load)*L^2"
h = "tip*sin(q2)"
forearm = "tip/L*9.81*cos(q1 + q2)"
[parameters]
load = [0, 0.5]
"""
LEVITATION = """
dt = 0.001
inputs = ["i"]
x_point = [0.008, 0]
tracked = 0
u_min = 0
u_max = 3
reference_min = 0.004
reference_max = 0.012
[rates]
gap = "v"
v = "9.81 - c * 6.53e-5 * (i / gap)^2 / (2 * 0.068)"
[parameters]
c = [0.9, 1.1]
"""


def read(tmp_path, text):
    (tmp_path / "plant.toml").write_text(text)
    return steadyhand.read_plant(tmp_path / "plant.toml")


@pytest.mark.parametrize(
    ("name", "text"),
    [("stirred_tank", TANK), ("arm", ARM), ("levitation", LEVITATION)],
    ids=range(3),
)
def test_formulas_give_the_model_and_the_operating_point_of_the_function(tmp_path, name, text):
    mine, theirs = read(tmp_path, text).model, PLANTS[name]().model
    assert mine.point == pytest.approx(theirs.point, rel=1e-9, abs=1e-9)
    points = np.append(theirs.point[: sum(theirs.shape[:2])], [q.high for q in theirs.parameters])
    points = list((points + 0.1) * np.random.default_rng(0).uniform(0.9, 1.1, (5, len(points))))
    for point in points:
        assert mine.graph.evaluate(np, point) == pytest.approx(theirs.graph.evaluate(np, point))


def test_names_and_tables_reach_the_plant(tmp_path):
    plant = read(tmp_path, 'measurement_names = ["mol", "kelvin"]' + TANK)
    assert [signal.name for signal in plant.inputs] == ["coolant"]
    assert (plant.measurements[1].name, plant.tracked.tolist()) == ("kelvin", [1])
    assert plant.y_max.tolist() == [np.inf, 385]
    assert [signal.name for signal in states_of(plant)] == ["c", "T"]


def test_a_rounded_state_is_near_enough_to_solve_for_the_input(tmp_path):
    plant = read(tmp_path, TANK.replace("{ T = 345 }", "[0.5, 350]"))
    assert plant.u_point == pytest.approx([300], abs=0.05)


def test_a_discrete_model_rests_where_it_repeats_itself(tmp_path):
    text = """dt = 1\ninputs = "u"\nx_point = 2\nreference_min = 3\nreference_max = 5
    next = {x = "x / 2 + u^3"}\nmeasurements = {area = "x^2"}"""
    plant = read(tmp_path, text)
    assert plant.discrete
    assert plant.model.point == pytest.approx([2, 1, 4])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("- c - reaction", "- c - reacton", "rates.c uses 'reacton'.*Did you mean reaction"),
        ("- c - reaction", "- c - sin(t)", "must not depend on the time"),
        ("- c - reaction", "- 2 c", "rates.c = .*each product needs its"),
        ("- c - reaction", "- c(reaction)", r"write c \* \("),
        ("- c - reaction", "- (c", "brackets do not pair"),
        ("- c - reaction", "- sign(c)", "tanh"),
        ("- c - reaction", "- exp(0,5 * c)", "gives exp 2 arguments"),
        ("- c - reaction", "- c.__class__", "rates.c = .* is not a formula"),
        ("- c - reaction", "- c - reaction + log(T - 400)", "rates.c is undefined at"),
        ('"k0 * exp', '"reaction * k0 * exp', "definitions.\\w+ is defined by itself"),
        ("capacity =", "c = 1\ncapacity =", "c is named twice, in rates and in constants"),
        ("capacity =", '"a b" = 1\ncapacity =', "'a b' in constants cannot be a name"),
        ("[definitions]", "load = 0.5\n[definitions]", r"load stands below \[rates\]"),
        ("[definitions]", '[measurements]\nT = "T + coolant"\n[definitions]', "measurements.T dep"),
        ("[definitions]", "[mass_matrix]\nT = [1, 0]\n[definitions]", "mass_matrix.T must have 1"),
        ("[definitions]", "[mass_matrix]\nT = 0\n[definitions]", "singular"),
        ("[definitions]", '[next]\nz = "z"\n[definitions]', "give one table"),
        ("[rates]", "[rate]", "did you mean rates"),
        ("{ T = 345 }", "{ t = 345 }", "'t' in x_point: did you mean T"),
        ("{ T = 345 }", "{ T = 420 }", "no c, coolant was found.*coolant = 330"),
        ("{ T = 345 }", "[0.9, 345]", "rates.c is off by"),
        ("x_point = { T = 345 }", "", "x_point, the operating point, is missing"),
        ('inputs = "coolant"', "", "inputs must list"),
        ("u_max = 330", "u_max = 30", "u_min must be below u_max, and for coolant"),
        ("E = 8750", "E = 8750\nspare = [1, 2]", "does not depend on the parameter spare"),
        ("dt = 0.01", "dt = 0.01\ndiscrete = true", "discrete disagrees"),
    ],
)
def test_a_slip_is_named(tmp_path, old, new, words):
    assert old in TANK
    with pytest.raises(steadyhand.InputError, match=words):
        read(tmp_path, TANK.replace(old, new))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_the_usual_one(name):
    arguments = [0.7, -0.4, 0.5][: FUNCTIONS[name][1]]
    usual = {"abs": abs, "min": min, "max": max, "clip": np.clip}.get(name) or getattr(math, name)
    text = f"{name}({', '.join('abc'[: len(arguments)])})"
    graph = record(lambda *x: [formula("f", text, dict(zip("abc", x, strict=True)))], 3)
    assert graph.evaluate(np, [0.7, -0.4, 0.5]) == pytest.approx([usual(*arguments)])


def test_powers_and_typeset_signs_are_read_as_on_paper():
    assert formula("f", "\u2212a^2 \u00d7 2^-1\n + 2^3^2 * pi", {"a": 3.0}) == -4.5 + 512 * np.pi


def test_the_nonlinear_template_is_read_and_its_comments_can_be_switched_on(tmp_path):
    path = tmp_path / "plant.toml"
    assert CliRunner().invoke(init.command, [str(path), "--nonlinear"]).exit_code == 0
    assert steadyhand.read_plant(path).u_point == pytest.approx([1])
    lines = [
        line[2:] if line.startswith("# [") or (" = " in line[:13] and line[0] == "#") else line
        for line in path.read_text().splitlines()
    ]
    assert read(tmp_path, "\n".join(lines)).model.shape == (2, 1, 1)
