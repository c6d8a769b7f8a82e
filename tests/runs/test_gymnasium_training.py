import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from steadyhand.environments.agent import Agent
from steadyhand.environments.stepping import Stepper
from steadyhand.environments.training import train_agent
from steadyhand.errors import InputError
from steadyhand.learning.settings import PPOConfig, TD3Config


class Counter(gymnasium.Env):
    """Shows (episode, step). Odd episodes terminate, and even ones meet a time limit."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length):
        self.length, self.episode = length, 0

    def reset(self, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.float32([self.episode, 0]), {}

    def step(self, action):
        self.time += 1
        over, odd = self.time == self.length, self.episode % 2 == 1
        return np.float32([self.episode, self.time]), 1.0, over and odd, over and not odd, {}


class Thermostat(gymnasium.Env):
    """Far from unit scale, with Dict observations, a matrix of actions and a sensor that fails.

    The best action is 50 + 10 (temperature - 350), and 0.5 for the one that has no bounds.
    """

    observation_space = spaces.Dict(kelvin=spaces.Box(0, 1e3, (1,)), room=spaces.Discrete(2))
    action_space = spaces.Box(np.float32([[0, -np.inf]]), np.float32([[100, np.inf]]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.kelvin = 350 + self.np_random.uniform(-3, 3)
        broken = self.np_random.random() < 0.05
        return {"kelvin": np.float32([np.inf if broken else self.kelvin]), "room": 0}, {}

    def step(self, action):
        assert action in self.action_space
        miss = (action[0] - [50 + 10 * (self.kelvin - 350), 0.5]) / [50, 1]
        return self.reset()[0], -float(miss @ miss), True, False, {}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_reset_mode_gives_the_same_whole_transitions(mode):
    env = SyncVectorEnv([lambda: Counter(2), lambda: Counter(3)], False, autoreset_mode=mode)
    stepper = Stepper(env, 0, 0.5)
    steps = [stepper.step(np.zeros((2, 1))) for _ in range(16)]
    for slot, length in enumerate((2, 3)):
        rows = [
            [*t.observation[slot], *t.next_observation[slot], t.discount[slot], ended[slot]]
            for t, ended, real in steps
            if real[slot]
        ]
        wanted = [
            [episode, time - 1, episode, time, 0 if last and episode % 2 else 0.5, last]
            for episode in range(1, 5)
            for time in range(1, length + 1)
            for last in [time == length]
        ]
        assert rows[: len(wanted)] == wanted
    assert {score for _, score in stepper.returns} == {2, 3}


@pytest.mark.parametrize(
    ("algorithm", "config", "steps", "make"),
    [
        ("ppo", PPOConfig(64, 8, 128, hidden=(16,), actor_learning_rate=5e-3), 12_000,
         lambda: SyncVectorEnv([Thermostat] * 8)),
        ("td3", TD3Config(128, 2000, 500, random_warmup=True, hidden=(64,), updates_per_step=2),
         1500, Thermostat),
    ],
)  # fmt: skip
def test_an_awkward_environment_is_learned_and_the_agent_saved(
    algorithm, config, steps, make, tmp_path
):
    agent = train_agent(make(), algorithm, steps=steps, config=config, progress=False)
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path, Thermostat())
    for kelvin, best in [(348, 30), (352, 70)]:
        observation = {"kelvin": np.float32([kelvin]), "room": 0}
        action = agent.act(observation)
        np.testing.assert_allclose(action / [50, 1], [[best / 50, 0.5]], atol=0.15)
        np.testing.assert_array_equal(loaded.act(observation), action)
    with pytest.raises(InputError, match="finite numbers"):
        agent.act({"kelvin": np.float32([np.nan]), "room": 0})
    with pytest.raises(InputError, match="already holds"):
        agent.save(tmp_path)
    with pytest.raises(InputError, match="this environment gives 2"):
        Agent.load(tmp_path, Counter(1))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"env": "CartPole-v1"}, "continuous actions"),
        ({"env": "Pendulun-v1"}, "Did you mean: `Pendulum`"),
        ({"env": "Pendulum-v1", "algorithm": "sac"}, "choose from ppo, td3"),
        ({"env": "Pendulum-v1", "config": TD3Config()}, "needs a PPOConfig"),
        ({"env": "Pendulum-v1", "steps": 0}, "steps must be"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        train_agent(**arguments)
