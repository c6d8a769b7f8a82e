"""What is built in, by name. General code finds the arm and the experiments here, and only here.

Code is given as "module:name", for `pkgutil.resolve_name`, so it is imported only when it is used.
"""

import contextlib
import os

_PEG_TOUCH = "steadyhand.experiments.peg_touch"
_ARM_ENV = "steadyhand.arm.tasks.environment:ArmEnv"

# Each task's function, and its class by the name under which a run saves it.
LOOP_TASKS = {"peg-touch": f"{_PEG_TOUCH}.task:peg_touch"}
TASK_CLASSES = {
    "Task": "steadyhand.simulation.task:Task",
    "PegTouch": f"{_PEG_TOUCH}.task:PegTouch",
}
BASELINES = ("ppo-free", "ppo-free-shifted", "ppo-signs")  # uncertified algorithms for a loop

ARM_TASKS = ("peg-maze", "peg-push", "peg-insert", "wipe")
ARM_CONFIG = "steadyhand.api:require_settings"  # it refuses bad settings

ENVIRONMENTS = {
    "steadyhand/PegTouch-v0": (f"{_PEG_TOUCH}.environment:PegTouchEnv", {}),
    "steadyhand/PegMaze-v0": (_ARM_ENV, {"scene": "peg-maze"}),
    "steadyhand/PegPush-v0": (_ARM_ENV, {"scene": "peg-push"}),
    "steadyhand/PegInsert-v0": (_ARM_ENV, {"scene": "peg-insert"}),
    "steadyhand/Wipe-v0": (_ARM_ENV, {"scene": "wipe"}),
}


def register_environments() -> None:
    """Gymnasium has no plug-ins, so it is imported now. A machine that only runs controllers may
    lack it. Its import sets a variable for pygame, which is put back.
    """
    variable = "PYGAME_HIDE_SUPPORT_PROMPT"
    before = os.environ.get(variable)
    with contextlib.suppress(ImportError):
        import gymnasium

        os.environ.pop(variable, None)
        os.environ.update({} if before is None else {variable: before})
        for name, (entry_point, arguments) in ENVIRONMENTS.items():
            if name not in gymnasium.registry:
                gymnasium.register(name, entry_point, kwargs=arguments)
