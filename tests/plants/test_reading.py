"""Plant files and python-control systems, well and badly written."""

import itertools

import control
import numpy as np
import pytest
from msgspec.structs import replace
from small_loops import first_order

import steadyhand
from steadyhand.design.analysis.linearised import sampled_system
from steadyhand.plants.analysis import linearise
from steadyhand.plants.models import Parameter
from steadyhand.plants.plant_file import MAX_TOML_BYTES
from steadyhand.plants.recording import record

CLEAN = """dt = 0.1
A = [[-1.0]]
B = [[2.0]]
A_error = [[0.1]]
reference_min = [-1.0]
reference_max = [1.0]
input_names = ["débit"]
"""


def read(tmp_path, data):
    (tmp_path / "plant.toml").write_bytes(data)
    return steadyhand.read_plant(tmp_path / "plant.toml")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace(".0", "").encode(),
        CLEAN.replace("[[", "").replace("]]", "").replace("[-1.0]", "-1").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("[[2.0]]", "{shape = [1, 1], entries = [[0, 0, 2]]}").encode(),
        (CLEAN.replace("[[2.0]]", '"4/größe"') + '[parameters]\n"größe" = 2').encode(),
        (CLEAN.replace("[[2.0]]", '"2*µ"') + '[parameters]\n"µ" = 1').encode(),
    ],
)
def test_files_as_people_type_them_read_as_the_clean_one(tmp_path, data):
    plant = read(tmp_path, data)
    assert np.allclose(linearise(plant), [[[-1]], [[2]], [[1]]])
    assert (plant.model.error[0, 0], plant.reference_min[0]) == (0.1, -1)
    assert plant.inputs[0].name == "débit"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"A": [[1, 2]]}, "A is 1 x 2"),
        ({"A": [[1, 2], [3]]}, "rows of A"),
        ({"B": [[1], [2]]}, "a row for each state"),
        ({"A": float("nan")}, r"A\[0\]\[0\].*NaN"),
        ({"A": "1,5"}, "decimal point"),
        ({"A": "__import__('os')"}, "not a formula"),
        ({"A": "-k"}, "uses 'k'"),
        ({"A": "1/k", "parameters": {"k": [-1, 2]}}, "undefined"),
        ({"parameters": {"k": [2, 1]}}, "k must be .low, high"),
        ({"parameters": {"delay": 0.1}}, "move it above"),
        ({"A": "-k", "parameters": {"k": [1, 2], "gain": [1, 9]}}, "the parameter gain,"),
        ({"A_eror": 0.1}, "did you mean A_error"),
        ({"A_error": -0.1}, "A_error.*negative"),
        ({"reference_min": 2}, "reference_min is above"),
        ({"reference_max": None}, "reference_max is missing"),
        ({"u_min": 1, "u_max": -1}, "swap"),
        ({"u_min": 1, "u_max": 2}, "set u_point"),
        ({"u_min": -1}, "together"),
        ({"rate_limit": 1}, "needs u_min"),
        ({"delay": 0.07, "discrete": True}, "use 0.05 or 0.1"),
        ({"delay": 30}, "not a count of periods"),
        ({"delay": 0, "delay_max": 0.1}, "either delay"),
        ({"dt": 0}, "dt must be positive"),
        ({"dt": "0.5"}, "without quotes"),
        ({"dt": True}, "dt must be a number"),
        ({"tracked": [1]}, "tracked must list"),
        ({"pi": {"kp": [[1, 2]], "ki": 1}}, "pi.kp is 1 x 2"),
        ({"pi": {"kp": 1, "ki": 1, "delay": 0.05}}, "move it above"),
        ({"A": {"shape": [10**9, 10**9], "entries": []}}, "from 1 to 3000"),
    ],
)
def test_bad_input_names_the_key_and_the_remedy(keys, words):
    with pytest.raises(steadyhand.InputError, match=words):
        first_order(**keys)


def test_unreadable_files_get_one_line(tmp_path):
    with pytest.raises(steadyhand.InputError, match="save it as UTF-8"):
        read(tmp_path, CLEAN.encode("utf-16"))
    with pytest.raises(steadyhand.InputError, match=r"not valid TOML.*line 2"):
        read(tmp_path, b"dt = 1\nA = [[1; 2]]")
    with pytest.raises(steadyhand.InputError, match=r"'dt =\\xa01'"):
        read(tmp_path, "A = 1\ndt =\xa01".encode())
    with pytest.raises(steadyhand.InputError, match="larger than the limit"):
        read(tmp_path, b" " * (MAX_TOML_BYTES + 1))


def test_a_transfer_function_matrix_becomes_a_minimal_plant():
    gain = np.array([[87.8, -86.4], [108.2, -109.6]])
    system = control.tf(gain[..., None].tolist(), [[[75, 1]] * 2] * 2)
    keys = {"dt": 1, "reference_min": -1, "reference_max": 1}
    a, b, c = linearise(steadyhand.from_control(system, **keys))
    assert a.shape == (2, 2)
    assert np.allclose(control.ss(a, b, c, 0)(0.1j), system(0.1j))

    uncertain = steadyhand.from_control(system, gain_error=0.1, **keys)
    highest = np.array([[factor.high for factor in uncertain.factors]])
    matrix, n = uncertain.model.matrices(highest)[0], uncertain.model.states
    steady = matrix[n:, :n] @ np.linalg.solve(-matrix[:n, :n], matrix[:n, n:])
    assert np.allclose(abs(steady / gain - 1), 0.1)


@pytest.mark.parametrize("gain_error", [None, 0.1])
def test_a_dead_time_on_each_entry_is_exact_at_the_samples(gain_error):
    """The Wood-Berry column, against its step responses in closed form."""
    gain, lag = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[16.7, 21], [10.9, 14.4]])
    dead = np.array([[1, 3], [7, 3]])
    system = control.tf(gain[..., None].tolist(), np.stack([lag, lag**0], -1).tolist())
    keys = {"dt": 1, "reference_min": -1, "reference_max": 1, "gain_error": gain_error}
    plant, times = steadyhand.from_control(system, delay=dead, **keys), np.arange(40)
    highest = np.array([factor.high for factor in plant.factors])
    steps = control.step_response(sampled_system(control, plant, highest), times).outputs
    exact = gain[..., None] * -np.expm1(-np.maximum(times - dead[..., None], 0) / lag[..., None])
    assert np.allclose(abs(steps - exact), abs(exact) * (gain_error or 0), atol=1e-9)
    assert plant.delay_max.tolist() == [1, 3]


def test_a_discrete_system_keeps_its_period_and_feedthrough_is_refused():
    keys = {"reference_min": 0, "reference_max": 1}
    system = control.ss(0.9, 0.1, 1, 0, 0.2, inputs="valve")
    plant = steadyhand.from_control(system, **keys)
    assert (plant.discrete, plant.dt, plant.inputs[0].name) == (True, 0.2, "valve")
    with pytest.raises(steadyhand.InputError, match="differs from the system's period"):
        steadyhand.from_control(system, dt=0.1, **keys)
    with pytest.raises(steadyhand.InputError, match="feedthrough"):
        steadyhand.from_control(control.tf([1, 1], [1, 2]), dt=0.1, **keys)


def test_names_stay_text_in_a_notebook():
    assert "<b>" not in first_order(name="<b>", input_names=["<b>"])._repr_html_()


def test_a_saved_model_tells_which_of_its_parameters_it_uses():
    model = first_order(A="-k", parameters={"k": [1, 2]}).model
    formulas = record(lambda unused, k: [-k], 2)
    saved = replace(
        model, parameters=(Parameter("gain", 1, 9), *model.parameters), formulas=formulas
    )
    assert saved.used_parameters() == model.parameters


@pytest.mark.parametrize(
    ("a", "b", "keys", "load"),
    [
        ([[-1, 0], [1, -1]], [4, 0], {}, 0.1 / 4),  # 5% of the range, over the steady-state gain
        ([[-1, 0], [1, 2]], [4, 0], {}, 0.1 / 2),
        ([[-1, 0], [1, 0]], [4, 0], {}, 0.1 / 40),  # an integrator: over ten of the lag's times
        ([[0, 0], [1, 0]], [4, 0], {"delay": 0.1}, 0.1 / 4),  # or ten dead times
        ([[0, 0], [1, 0]], [4, 0], {"u_min": -1, "u_max": 3}, 0.1),
        ([[0, 0], [1, 0]], [4, 0], {}, 0),
        ([[0, -9], [9, 0]], [9, 0], {}, 0.1),
    ],
)
def test_the_default_load_depends_on_neither_the_period_nor_the_unit_of_time(a, b, keys, load):
    for dt, unit, discrete in itertools.product((0.05, 0.0025), (1, 3600), (False, True)):
        system = control.ss(a, np.c_[b], [0, 1], 0)
        system, rate = (system.sample(dt), 1) if discrete else (system, unit)
        plant = steadyhand.linear_plant(
            **{"A": system.A * rate, "B": system.B * rate, "C": system.C, "dt": dt / unit},
            **keys | {"delay": keys.get("delay", 0) / unit, "discrete": discrete},
            reference_min=-1,
            reference_max=1,
        )
        assert plant.load[0] == pytest.approx(load, rel=0.02)
