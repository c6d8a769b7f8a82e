import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import steadyhand
from steadyhand.catalogue import ENVIRONMENTS
from steadyhand.experiments.peg_touch.task import DT, SHIFTED, TRAINING

MAKE = (
    "assert all(f'steadyhand/Peg{x}-v0' in gymnasium.registry for x in ('Touch', 'Maze', 'Push'))"
)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_gymnasium_checker(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    "imports",
    [
        "import gymnasium, steadyhand",
        "import steadyhand; assert dict(os.environ) == variables; import gymnasium",
        "os.environ[PYGAME] = '1'; import steadyhand, gymnasium; assert os.environ[PYGAME] == '1'",
    ],
)
def test_ids_are_registered_in_either_order_with_no_hook_or_variable(imports):
    before = "import os, sys; finders, PYGAME = list(sys.meta_path), 'PYGAME_HIDE_SUPPORT_PROMPT'"
    before += "; os.environ.pop(PYGAME, None); variables = dict(os.environ)"
    program = f"{before}; {imports}; {MAKE}; assert sys.meta_path == finders"
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


def test_the_command_starts_without_gymnasium_and_can_import_it_later():
    program = "import atexit, sys, _steadyhand_command as command; sys.argv[1:] = ['--help']"
    program += "; atexit.register(lambda: print('numpy' in sys.modules, __import__('gymnasium')))"
    printed = subprocess.check_output(
        [sys.executable, "-c", program + "; command.main()"], text=True
    )
    assert "Usage:" in printed and "False <module 'gymnasium'" in printed


@pytest.mark.parametrize("shifted", [False, True])
def test_peg_touch_follows_its_equations_and_each_reset_draws_a_plant(shifted):
    env, lags = gymnasium.make("steadyhand/PegTouch-v0", shifted=shifted), []
    env.reset(seed=0)
    for _ in range(100):
        before, _ = env.reset()
        after, reward, *_ = env.step([0.5, -0.25])
        assert before[2] == 0 and -2 <= before[4] <= -0.5
        assert reward == pytest.approx(-DT * np.hypot(before[3] - before[0], before[4]), 1e-5)
        lags.append(DT * (2 - before[0]) / (after[0] - before[0]))
    low, high = (SHIFTED if shifted else TRAINING)["tau_x"]
    assert low < min(lags) < low + 0.005 and high - 0.005 < max(lags) < high
    ends = [env.step([0, -1]) for _ in range(499)]
    assert [end[3] for end in ends] == [False] * 498 + [True] and not any(end[2] for end in ends)
    assert ends[-1][0][2] < -5 and ends[-1][0] in env.observation_space
    with pytest.raises(steadyhand.InputError):
        env.step([np.nan, 0])
