"""The wrapper, on a first-order plant: stable for a global proof, unstable for a regional one."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import reacher
from gymnasium.utils.env_checker import check_env

import steadyhand
from steadyhand import CertifiedLoop, ControllerFault, InputError

DT = 0.05


class Tank(gymnasium.Env):
    """x' = pole x + u. The observation is x and the set-point, which a test may change."""

    dt = DT

    def __init__(self, pole=-1.0, start=0.0, limit=2.0):
        self.pole, self.start, self.wanted = pole, start, 0.2
        self.observation_space = gymnasium.spaces.Box(-100, 100, (2,), np.float64)
        self.action_space = gymnasium.spaces.Box(-limit, limit, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.start
        return np.array([self.x, self.wanted]), {"own": 1}

    def step(self, action):
        assert action in self.action_space
        self.x += DT * (self.pole * self.x + action[0])
        return np.array([self.x, self.wanted]), -abs(self.wanted - self.x), False, False, {"own": 2}


def describe(pole, **keys):
    return steadyhand.linear_plant(
        **{"dt": DT, "discrete": True, "A": 1 + DT * pole, "B": DT, "u_min": -2, "u_max": 2},
        **{"reference_min": -0.2, "reference_max": 0.2, "pi": {"kp": 3, "ki": 3}, **keys},
    )


STABLE, UNSTABLE = describe(-1.0), describe(0.5)


def wrap(env, plant=STABLE, **options):
    return CertifiedLoop(env, plant, lambda seen: seen[:1], lambda seen: seen[1:], **options)


def play(env, actions):
    return [env.reset()[1]] + [env.step([action])[-1] for action in actions]


def claims(infos):
    return [info["guarantee"] for info in infos]


def commands(infos):
    return np.array([info["command"][0] for info in infos[1:]])


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("action", ["residual", "subgoal"])
def test_gymnasium_checker(action):
    env = wrap(Tank(), action=action, observe_env=True)
    check_env(env, skip_render_check=True)
    observation, info = env.reset()
    assert observation[-1] == np.float32(0.2) and info["own"] == 1


def test_contraction_is_claimed_exactly_when_the_agent_has_no_say():
    env = wrap(Tank())
    quiet = play(env, [0.0] * 900)
    first = claims(quiet).index("contraction")
    assert first > 10 and claims(quiet) == ["bounded"] * first + ["contraction"] * (901 - first)
    late, early = (play(env, [0.0] * k + [1.0] * (900 - k)) for k in (first - 1, first - 2))
    assert (commands(late) == commands(quiet)).all() and (commands(early) != commands(quiet)).any()
    assert abs(env.unwrapped.x - 0.2) < 1e-4
    env.unwrapped.wanted = -0.2
    assert env.step([0.0])[-1]["guarantee"] == "bounded"


def test_actions_are_clipped_and_a_nan_changes_nothing():
    env = wrap(Tank())
    full = commands(play(env, [1.0, -1.0, 1.0]))
    allowed = env.reset()[0][0] * env.controller.law.residual.cap
    assert allowed > 0.1 and commands(play(env, [0.0]))[0] - commands(play(env, [-0.1]))[
        0
    ] == pytest.approx(0.1 * allowed)
    assert (commands(play(env, [np.inf, -7.0])) == full[:2]).all()
    for bad in ([np.nan], [0.0, 0.0]):
        with pytest.raises(ControllerFault, match="action"):
            env.step(bad)
    assert env.step([1.0])[-1]["command"] == full[2]


def test_the_worst_agent_cannot_leave_a_region():
    for action in ("residual", "subgoal"):
        env = wrap(Tank(0.5), UNSTABLE, action=action)
        region = env.certificate.summary()["region"]
        env.unwrapped.start = region["start_radius"][0] - UNSTABLE.noise[0] - 1e-9
        for period in (3, 15, 40, 1000):
            infos = play(env, 5 * np.sign(np.sin(np.pi * (np.arange(200) + 0.5) / period)))
            assert all(info["in_region"] for info in infos) and abs(commands(infos)).max() < 2


def test_subgoals_are_bounded_and_have_no_residual(tmp_path):
    env = wrap(Tank(), action="subgoal")
    assert set(claims(play(env, [-3.0] * 300))) == {"bounded tracking"}
    assert env.unwrapped.x == pytest.approx(-0.2, abs=1e-4)
    assert steadyhand.load(env.save(tmp_path)).law.residual is None


def test_a_region_is_not_claimed_after_a_bad_start_or_reference_or_command():
    env = wrap(Tank(0.5), UNSTABLE)
    tank, start = env.unwrapped, env.certificate.summary()["region"]["start_radius"][0]
    tank.start = 1.001 * start
    infos = play(env, [0.0] * 200)
    assert set(claims(infos)) == {"none"} and not any(info["in_region"] for info in infos)
    tank.start = 0.0
    assert claims(play(env, [0.0])) == ["bounded"] * 2
    for tank.wanted in (0.21, 0.0):
        assert env.step([0.0])[-1]["guarantee"] == "none"
    elsewhere = wrap(Tank(0.5), UNSTABLE, first_command=lambda _: 0.01)
    assert claims(play(elsewhere, [0.0])) == ["none"] * 2


def test_an_angle_counts_in_the_turn_that_the_controller_reads():
    plant = describe(0.5, wrap=10)
    env = CertifiedLoop(Tank(0.5), plant, lambda seen: seen[:1] % 10, lambda seen: seen[1:])
    env.unwrapped.start, env.unwrapped.wanted = -0.001, -0.2
    assert all(info["in_region"] for info in play(env, [0.0] * 100))
    assert env.unwrapped.x == pytest.approx(-0.2, abs=0.01)
    env.unwrapped.start = -4.0
    assert not env.reset()[1]["in_region"]


def test_a_region_needs_the_state_if_it_is_not_measured():
    plant, scaled = describe(0.5, C=2.0, pi={"kp": 1.5, "ki": 1.5}), lambda seen: 2 * seen[:1]
    with pytest.raises(InputError, match="state="):
        CertifiedLoop(Tank(0.5), plant, scaled)
    for start, claim in ((0.001, "bounded"), (50.0, "none")):
        env = CertifiedLoop(Tank(0.5, start), plant, scaled, state=lambda seen: seen[:1])
        assert env.reset()[1]["guarantee"] == claim


def test_nothing_is_claimed_while_the_environment_clips_the_command():
    infos = play(wrap(Tank(limit=0.25)), [0.0] * 900)
    assert (np.array(claims(infos[1:])) == "none").tolist() == (commands(infos) > 0.25).tolist()
    assert {"none", "contraction"} <= set(claims(infos))


def test_a_measured_disturbance_gives_the_agent_a_say():
    env, known = Tank(start=0.2), [0.0]
    loop = wrap(
        env, describe(-1.0, E=DT, disturbance=1, measured=True), disturbance=lambda _: known
    )
    assert loop.reset()[1]["guarantee"] == "contraction"
    known[0] = 0.5
    assert loop.step([0.0])[-1]["guarantee"] == "bounded"


def test_what_does_not_fit_is_refused():
    slow = Tank()
    slow.dt = 0.1
    with pytest.raises(InputError, match=r"period is 0\.1 and the plant's 0\.05"):
        wrap(slow)
    with pytest.raises(InputError, match="Box"):
        wrap(gymnasium.make("CartPole-v1"))
    with pytest.raises(InputError, match="subgoal"):
        wrap(Tank(), action="torque")
    with pytest.raises(ControllerFault, match=r"measurement has shape \(2,\)"):
        CertifiedLoop(Tank(), STABLE, lambda seen: seen).reset()
    with pytest.raises(gymnasium.error.ResetNeeded):
        wrap(slow, dt=DT).step([0.0])


def test_an_unknown_period_is_refused_until_it_is_given():
    class Untimed(gymnasium.Env):
        observation_space, action_space = Tank().observation_space, Tank().action_space

    nameless = Tank()
    nameless.dt = None
    for env in (Untimed(), nameless):
        with pytest.raises(InputError, match="give dt="):
            wrap(env)
    assert wrap(nameless, dt=DT).reset()[1]["guarantee"] == "bounded"


def test_a_saved_agent_is_certified_and_acts_as_it_did_in_the_wrapper(tmp_path):
    env, rng = wrap(Tank()), np.random.default_rng(0)
    layers = [(rng.normal(size=shape), rng.normal(size=shape[1])) for shape in ((24, 5), (5, 1))]

    def agent(observation):
        for weight, bias in layers:
            observation = np.tanh(observation @ weight + bias)
        return observation

    inside, beside = (
        steadyhand.load(env.save(tmp_path / k, x))
        for k, x in zip("ab", (layers, None), strict=True)
    )
    assert steadyhand.check(tmp_path / "a").rate == env.certificate.rate
    observation, _ = env.reset()
    for _ in range(50):
        y = env.unwrapped.x
        observation, *_, info = env.step(agent(observation))
        outside = beside.step(y, 0.2, action=agent(beside.observe(y, 0.2)))
        assert inside.step(y, 0.2) == pytest.approx(outside, abs=1e-12)
        assert outside == pytest.approx(info["command"], abs=1e-5)
    assert wrap(Tank(), tmp_path / "a").reset()[1]["guarantee"] == "bounded"
    with pytest.raises(InputError, match="not an empty folder"):
        env.save(tmp_path / "a")
    with pytest.raises(InputError, match="transpose"):
        env.save(tmp_path / "c", [(weight.T, bias) for weight, bias in layers])


def test_the_core_on_reacher_is_as_good_as_a_hand_tuned_pd():
    env = gymnasium.make("Reacher-v5")
    plant = steadyhand.linear_plant(**reacher.KEYS)
    loop = CertifiedLoop(env, plant, reacher.measurement, reacher.reference)
    ours = reacher.mean_return(loop, lambda _: [0, 0], range(10))
    assert ours > reacher.mean_return(env, reacher.pd(0.15, 0.04), range(10))
    loop.reset(seed=0)
    assert all(loop.step(np.sign([k % 7 - 3, 1]))[-1]["in_region"] for k in range(50))


def test_a_gentle_core_is_asked_for_by_name_or_by_a_penalty_on_effort():
    def peak(gentle=None, **keys):
        env = wrap(Tank(), describe(-1.0, pi=None, **keys), gentle=gentle)
        assert play(env, [0.0] * 400)[-1]["guarantee"] != "none"
        assert env.unwrapped.x == pytest.approx(0.2, abs=1e-3)
        return commands(play(env, [0.0] * 20)).max()

    assert peak(True) == peak(cost={"effort": 1}) < 0.9 * peak()
    with pytest.raises(InputError, match="its own controller"):
        wrap(Tank(), gentle=True)


def test_with_an_observer_a_start_in_funnels_counts_from_its_own_rest():
    plant = steadyhand.nonlinear_plant(
        lambda x, u, p: x + DT * jnp.array([0.5 * jnp.sin(x[0]) + x[1], 10 * (u[0] - x[1])]),
        measure=lambda x, p: x[:1],
        **{"x_point": [0, 0], "u_point": [0], "dt": DT, "discrete": True, "load": 0.01},
        **{"u_min": -2, "u_max": 2, "reference_min": -1, "reference_max": 1},
    )
    for push, covered in ((-0.5 * np.sin(0.9), True), (0.0, False)):
        hidden = lambda seen, push=push: [seen[0], push]  # noqa: E731
        env = wrap(Tank(0.5, 0.9), plant, state=hidden, first_command=lambda _, push=push: push)
        assert env.certificate.summary()["scope"] == "funnels"
        assert env.reset()[1]["in_region"] is covered
