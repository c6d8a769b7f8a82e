"""Each condition on a chain of funnels, broken alone, is refused by its own message."""

import numpy as np
import pytest
from attack_funnels import attack, case_of
from msgspec.structs import replace

import steadyhand
from steadyhand.certificate.checker import verify
from steadyhand.certificate.funnels import checker
from steadyhand.certificate.funnels.backup import Backup
from steadyhand.certificate.funnels.conformance import require_conformance
from steadyhand.controller import funnels
from steadyhand.controller.storage import pack, unpack
from steadyhand.design.funnels.chain import chain_for
from steadyhand.design.funnels.design import chain_design
from steadyhand.errors import InputError
from steadyhand.plants.formula_plant import formula_plant
from steadyhand.plants.graph import Node
from steadyhand.simulation.task import Task


@pytest.fixture(scope="module")
def limited():
    """One state, with a rate limit and limits on its output."""
    case = case_of(1)
    assert "rate limit" in case.features
    return case, chain_design(Task(case.plant))


def refused(message):
    return pytest.raises(steadyhand.NotCertified, match=message)


def tampered(law, **changes):
    """Each change is a function of the table of that name."""
    parts = (
        part._replace(**{k: f(getattr(part, k)) for k, f in changes.items() if k in part._fields})
        for part in law.chain
    )
    return law._replace(chain=funnels.Chain(*parts))


def last(change):
    """Of the last funnel alone."""
    return lambda table: np.concatenate([table[..., :-1], change(table[..., -1:])], axis=-1)


def scaled(factor):
    return last(lambda table: factor * table)


def moved(*amounts):
    return last(lambda table: (table.T + amounts).T)


TABLES = [
    ("coverage", {"high": moved(-1e-3)}),
    ("coverage", {"low": moved(1e-3)}),
    ("coverage", {"low": moved(-1e-3)}),
    ("shapes: the funnels", {"room": lambda table: table[:1]}),
    ("tables: one holds", {"nearest": scaled(np.nan)}),
    ("tables: one holds", {"patience": lambda time: time * np.inf}),
    ("sensor", {"sensor": lambda c: c * 1.001}),
    ("rest: its output", {"centre": moved(1e-5, 0, 0)}),
    ("rest: its output", {"slope": scaled(1.001)}),
    ("rest: the middle plant", {"centre": moved(0, 0, 1e-3)}),
    ("rest: the middle plant", {"slope": moved(0, 0, 1e-2)}),
    ("singular", {"metric": scaled(0)}),
    ("invariance", {"gain": scaled(0.5)}),
    ("invariance", {"metric": scaled(30)}),
    ("backup: its command can reach a limit", {"metric": scaled(0.8)}),
    ("backup: its command can reach a limit", {"command_max": moved(-2.5)}),
    ("backup: its command can reach a limit", {"command_min": moved(1)}),
    ("forgets the observer's error", {"margin": scaled(0.99)}),
    ("prediction can be further out", {"room": moved(1e-4)}),
    ("prediction can be further out", {"effort": scaled(0)}),
    ("prediction can be further out", {"following": moved(1e-5, 0)}),
    ("prediction can be further out", {"model": scaled(1.0001)}),
    ("prediction can be further out", {"command_max": moved(1)}),
    ("starts: ", {"margin": moved(0.5)}),
    ("stride has no length", {"stride": np.zeros_like}),
    ("stride has no length", {"weights": np.negative}),
    ("times are not positive", {"retry": np.zeros_like}),
    ("times are not positive", {"patience": np.negative}),
    (
        "overlooks a cell",
        {"nearby": last(lambda cells: 0 * cells + cells.max()), "room": scaled(0)},
    ),
    ("unknown cell", {"nearby": last(lambda cells: 0 * cells - 1)}),
    ("unknown cell", {"nearby": last(lambda cells: 0 * cells + 0.5)}),
    ("stall short", {"stride": lambda stride: stride + 1}),
    ("core: its command can reach a limit", {"command_window": moved(3)}),
    ("calm step can leave", {"window": moved(1)}),
    ("a rest on its way", {"window": scaled(0.01)}),
    ("a rest on its way", {"window": scaled(-1)}),
    ("a command on its way", {"command_window": scaled(0.01)}),
    ("contraction.*core of cell", {"dynamics": scaled(-1)}),
]


@pytest.mark.parametrize(("message", "changes"), TABLES)
def test_a_tampered_table_is_refused(design, pendulum, message, changes):
    with refused(message):
        verify(pendulum, tampered(design.law, **changes), design.proof)


@pytest.mark.parametrize(
    ("message", "name", "change"),
    [
        ("shapes: the funnels", "observer", lambda shape: shape[:1]),
        ("shapes: the funnels", "backup_decay", lambda decay: decay[:, None]),
        ("shapes: the funnels", "decay", lambda decay: decay[1:]),
        ("invariance", "backup_decay", np.ones_like),
        ("invariance", "backup_decay", np.negative),
        ("invariance", "backup_decay", lambda decay: decay * np.nan),
        ("observer: its error", "observer", lambda shape: shape * 1e-5),
        ("contraction.*core of cell", "decay", lambda decay: decay * 0.9),
        ("tube.*core of cell", "decay", lambda decay: 0 * decay + 1 - 1e-9),
    ],
)
def test_a_tampered_proof_is_refused(design, pendulum, message, name, change):
    scope = replace(design.proof.scope, **{name: change(getattr(design.proof.scope, name))})
    with refused(message):
        verify(pendulum, design.law, replace(design.proof, scope=scope))


def with_output(plant, index, *nodes):
    """Its graph gains these nodes, each a function of the last value, on one output."""
    graph, value = plant.model.graph, plant.model.graph.outputs[index]
    for node in nodes:
        graph = replace(graph, nodes=(*graph.nodes, node(value)))
        value = graph.inputs + len(graph.nodes) - 1
    outputs = (*graph.outputs[:index], value, *graph.outputs[index + 1 :])
    return plant.replace(model=replace(plant.model, graph=replace(graph, outputs=outputs)))


def unary(name):
    return lambda value: Node(name, (value,))


def boxed(plant, speed):
    box = np.array([[-np.inf, -speed], [np.inf, np.inf]])
    return plant.replace(model=replace(plant.model, state_box=box))


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("limits: a funnel", lambda p: p.replace(y_max=np.array([0.2, np.inf]))),
        ("limits: a funnel", lambda p: p.replace(y_min=np.array([-0.15, -np.inf]))),
        ("limits: a funnel", lambda p: boxed(p, 0.1)),
        ("invariance", lambda p: p.replace(load=10 * p.load)),
        ("forgets the observer's error", lambda p: p.replace(noise=1.01 * p.noise)),
        ("coverage", lambda p: p.replace(reference_min=p.reference_min - 0.01)),
        ("shapes: the funnels", lambda p: p.replace(delay_max=p.delay_max + 1)),
        ("more than 16 states", lambda p: p.replace(delay_max=p.delay_max + 15)),
        ("sensor", lambda p: with_output(p, 3, unary("sin"))),
        (
            "sensor",
            lambda p: with_output(
                p, 3, lambda _: Node("constant", (), 1e-4), lambda one: Node("add", (1, one))
            ),
        ),
        ("undefined", lambda p: with_output(p, 1, unary("square"), unary("neg"), unary("log"))),
        ("uses in_contact", lambda p: with_output(p, 1, unary("in_contact"))),
        ("200 nonlinear operations", lambda p: with_output(p, 1, *[unary("sin")] * 200)),
    ],
)
def test_another_plant_is_refused(design, pendulum, message, change):
    with refused(message):
        verify(change(pendulum), design.law, design.proof)


def test_plants_that_funnels_cannot_cover_are_named():
    keys = {"dt": 0.1, "reference_min": -2, "reference_max": 2}
    lag = {"A": [[-1]], "B": [[1]], "C": [[1]], **keys}
    two = {"inputs": ["u"], "rates": {"x": "u - x", "v": "x - v"}, "x_point": 0, "u_point": 0}
    for reason, plant in {
        "unmodelled": steadyhand.linear_plant(**lag, unmodelled_frequency=10),
        "through E": steadyhand.linear_plant(**lag, E=[[1]], disturbance=1),
        "span a turn": steadyhand.linear_plant(**lag, wrap=2 * np.pi),
        "more references": formula_plant(two | keys),
    }.items():
        assert reason in checker.beyond_funnels(plant)


def test_a_scaled_core_and_too_few_or_many_funnels_are_refused(design, pendulum, monkeypatch):
    law, core, box = design.law, design.law.core, design.proof.box
    with refused("must pass its command unchanged"):
        wide = replace(design.proof, box=replace(box, proportional_high=2 * box.proportional_high))
        verify(pendulum, law._replace(core=core._replace(proportional=2 * core.proportional)), wide)
    with refused("the controller has none"):
        checker.verify_chain(pendulum, law._replace(chain=None), design.proof.scope)
    monkeypatch.setattr(checker, "MAX_FUNNELS", len(design.proof.scope.decay) - 1)
    with refused("size: a chain"):
        verify(pendulum, law, design.proof)


def test_the_past_commands_and_the_rate_limit_are_checked(limited):
    case, design = limited
    law, limit = design.law, design.law.rate_limit
    for message, wrong in (
        ("rest: the past commands", tampered(law, centre=moved(0, 1e-9, 0))),
        ("misplaces the past commands", tampered(law, following=moved(0, 1e-9))),
        ("reach the rate limit", law._replace(rate_limit=limit._replace(knee=limit.knee / 4))),
    ):
        with refused(message):
            verify(case.plant, wrong, design.proof)


def test_a_shell_must_fit_and_lead_inward(pendulum):
    law, proof, _ = chain_for(pendulum, True, "shell")
    for inner in (proof.inner[1:], -proof.inner, 0 * proof.inner + 1.01, np.nan * proof.inner):
        with refused("shells do not fit"):
            checker.verify_chain(pendulum, law, replace(proof, inner=inner))
    with refused("the backup can leave"):
        checker.verify_chain(pendulum, law, replace(proof, backup_decay=proof.backup_decay**9))
    with refused("may not lead inward"):  # the same inner copy, in a wider funnel
        wider = tampered(law, metric=lambda metric: metric / 10)
        checker.verify_chain(pendulum, wider, replace(proof, inner=proof.inner / 10))


@pytest.mark.parametrize(
    ("message", "factors"),
    [("backup: it may not come", (2, 1)), ("observer: it may not come", (1, 1e9))],
)
def test_a_gap_that_does_not_close_is_refused(design, pendulum, monkeypatch, message, factors):
    """No table reaches these two alone: an earlier condition on the same bounds fails first."""
    drift = Backup.drift
    monkeypatch.setattr(Backup, "drift", lambda *given: [*map(np.multiply, drift(*given), factors)])
    with refused(message):
        verify(pendulum, design.law, design.proof)


@pytest.mark.parametrize("name", [*funnels.Funnels._fields, *funnels.Cores._fields])
def test_a_saved_table_with_a_nan_or_a_wrong_shape_does_not_load(design, name):
    for change in (scaled(np.nan), lambda table: table[..., 1:]):
        with pytest.raises(InputError):
            unpack(pack(tampered(design.law, **{name: change})))


def governor_with(**changes):
    """A fault in what the shield keeps for the next period."""

    def fault(governor, u):
        return governor._replace(**{k: f(getattr(governor, k)) for k, f in changes.items()}), u

    return "shield", fault


@pytest.mark.parametrize(
    ("message", "name", "fault"),
    [
        ("w is outside its cell", *governor_with(governed=lambda w: w + 1)),
        ("the observer", *governor_with(predicted=lambda x: 1.001 * x)),
        ("a retry", *governor_with(strikes=np.zeros_like)),
        ("a retry", *governor_with(retry=lambda time: time + 1)),
        ("a retry", *governor_with(waiting=np.zeros_like)),
        ("a retry", *governor_with(offset=np.zeros_like)),
        ("the shield", "shield", lambda governor, u: (governor, 1.01 * u)),
        ("the governor", "_govern", lambda index, w, lost: (index, w, 1 + lost)),
        (
            "misreads the state",
            "plan",
            lambda governor, state, *rest: funnels.Plan(governor, 1.001 * state, *rest),
        ),
    ],
)
def test_code_that_breaks_a_rule_is_refused(design, pendulum, monkeypatch, message, name, fault):
    sound = getattr(funnels, name)
    monkeypatch.setattr(funnels, name, lambda *given: fault(*sound(*given)))
    with refused(f"code that runs.*{message}"):
        require_conformance(design.law)


@pytest.mark.parametrize(
    ("message", "name", "changes"),
    [
        ("the governor", "_govern", {"margin": lambda margin: margin - 0.2}),
        ("the shield", "shield", {"room": np.ones_like}),
        ("the shield", "shield", {"effort": np.zeros_like}),
    ],
)
def test_code_that_forgets_a_margin_is_refused(
    design, pendulum, monkeypatch, message, name, changes
):
    careless, sound = tampered(design.law, **changes).chain, getattr(funnels, name)
    monkeypatch.setattr(funnels, name, lambda xp, _, *given: sound(xp, careless, *given))
    with refused(f"code that runs.*{message}"):
        verify(pendulum, design.law, design.proof)


def test_no_error_at_rest_is_claimed_only_of_a_pure_integrator(design, pendulum):
    assert verify(pendulum, design.law, design.proof).offset_free.all()
    leaky = tampered(design.law, dynamics=last(lambda table: table - 1e-12))
    assert not verify(pendulum, leaky, design.proof).offset_free.any()


def test_an_attack_fills_the_funnels_and_breaks_only_a_careless_shield(limited):
    case, design = limited
    starts = verify(case.plant, design.law, design.proof).region.start
    found = attack(case, design.law, starts)
    assert found["broken"] == [] and found["level"] > 0.99
    assert attack(case, tampered(design.law, room=np.ones_like, effort=np.zeros_like), starts, 0)[
        "broken"
    ]
