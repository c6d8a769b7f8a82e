"""The verbs. Each imports what it needs when it is called, so that the cheap ones stay cheap.

This is the one place that knows of the loop, the arm and the experiments together.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from steadyhand.catalogue import ARM_TASKS, BASELINES
from steadyhand.errors import InputError, NotCertified, PoorResult
from steadyhand.runs import config as loop_settings
from steadyhand.runs.config import MAX_EPISODES, MAX_SEED, require_count
from steadyhand.simulation.registry import loop_task

if TYPE_CHECKING:
    from steadyhand.arm.admittance.controller import AdmittanceController
    from steadyhand.arm.control.controller import ArmController
    from steadyhand.arm.training.evaluation import ArmEvaluation
    from steadyhand.certificate.statement import Certificate
    from steadyhand.controller.runtime import Controller
    from steadyhand.controller.storage import SavedController
    from steadyhand.exports.folder import Exported, Options
    from steadyhand.exports.program import Interface
    from steadyhand.plants.plant import Plant
    from steadyhand.runs.figures import LoopEvaluation
    from steadyhand.runs.outcome import Outcome
    from steadyhand.simulation.simulator import Sample


def certify(plant: str | Path | Plant) -> Certificate:
    """Design a linear controller and prove it, without training.

    If the plant has a controller of your own, that one is judged instead.

    Args:
        plant: A plant, a plant file, or "peg-touch".

    Returns:
        The certificate. Print it for the gains, the margins and the claims.

    Raises:
        Refusal: There is no proof. The message says why, and what would pass.
    """
    from steadyhand.certificate.case import ProvedCase
    from steadyhand.certificate.checker import verify
    from steadyhand.certificate.statement import Certificate
    from steadyhand.design.refusal import design_or_explain
    from steadyhand.design.summary import described

    task = loop_task(plant)
    found = design_or_explain(task, grow=task.plant.controller is None)
    claims = verify(task.plant, found.law, found.proof)
    certificate = Certificate(found.law, (ProvedCase(task.plant, found.proof, claims),))
    return described(certificate, found.description)


def train(
    task: str | Path | Plant,
    out: str | Path,
    *,
    seed: int | None = None,
    algorithm: str | None = None,
    steps: int | None = None,
    resume: bool = False,
    progress: bool = True,
    residual: bool | None = None,
    instructions: int | None = None,
    tip: str | None = None,
    arm: str | Path | None = None,
    stiffness: float | None = None,
    speed: float | None = None,
    force: float | None = None,
    stop_early: bool | None = None,
    validate_every: int | None = None,
    torque_share: float | None = None,
) -> Path:
    """Train on a built-in task, a plant file, a plant or an arm's MJCF scene. Returns `out`.

    A setting that is left out has its default, or on `resume` the value that the run began with.

    Args:
        task: A plant, a `Task`, a plant file, an MJCF scene, or the name of a built-in task.
        out: A new folder for the run, or with `resume` the run to continue.
        seed: Seeds the weights and the episodes. The default is 0.
        algorithm: For a loop "gradient" (the default), "ppo" or "td3". For an arm, a method.
        steps: How many steps to simulate. The default depends on the task and the algorithm.
        resume: Continue the run in `out` from its last checkpoint.
        progress: Show a progress bar.
        residual: For a loop. With False the learned part is only a feed-forward.
        instructions: For a loop: the most that a step may take, exported in float32 to a
            Cortex-M4F. The networks are sized to it.
        tip: For an arm: the site at its tip, by default "tip".
        arm: For "peg-insert" and "wipe": an MJCF file of an arm, in place of the Panda.
        stiffness: For an arm: that of its contacts, in N/m. 0 keeps the scene's own.
        speed: For a six-axis task: the speed allowed, in m/s, in place of the task's.
        force: For a six-axis task: the force allowed, in N, in place of the task's.
        stop_early: For an arm: stop once every held-out episode succeeds, as by default.
        validate_every: For an arm: the steps between two tests on held-out episodes.
        torque_share: For HIRO: the share of each torque limit that its network may use.

    Raises:
        NotCertified: There is no proof.
        PoorResult: The run is saved, but after the default budget it fails its own task.
    """
    settings = {
        "seed": seed,
        "algorithm": algorithm,
        "steps": steps,
        "residual": residual,
        "instructions": instructions,
        "tip": tip,
        "arm": arm,
        "stiffness": stiffness,
        "speed": speed,
        "force": force,
        "stop_early": stop_early,
        "validate_every": validate_every,
        "torque_share": torque_share,
    }
    if shortfall := run_training(task, Path(out), settings, resume, progress).shortfall:
        raise PoorResult(shortfall)
    return Path(out)


def run_training(
    task: str | Path | Plant,
    out: Path,
    settings: Mapping[str, object],
    resume: bool,
    progress: bool,
) -> Outcome:
    """`train`, returning what the run says of itself. A setting of None is left out."""
    from steadyhand.runs.folder import RunFolder

    given = {key: value for key, value in settings.items() if value is not None}
    if is_arm(task):
        from steadyhand.arm.training.training import train_arm
        from steadyhand.experiments.hiro.method import METHODS

        _use_jax()
        return train_arm(str(task), out, given, resume, progress, METHODS)
    given = RunFolder(out).begun(resume, loop_settings.SETTINGS) | given
    require_settings(task, given)
    resolved = loop_task(task)
    config = loop_settings.loop_config(resolved.plant, given)
    _use_jax()
    if config.algorithm in BASELINES:
        from steadyhand.experiments.peg_touch.baselines import train_baseline

        return train_baseline(resolved, out, config, resume, progress)
    from steadyhand.runs.training import train_loop

    return train_loop(resolved, out, config, resume, progress)


def require_settings(task: object, settings: Mapping[str, object]) -> None:
    """Refuse an unknown setting of `train` for this task, or a bad value, without starting it."""
    if is_arm(task):
        from steadyhand.arm.training.config import arm_config
        from steadyhand.arm.training.methods import method_named
        from steadyhand.experiments.hiro.method import METHODS

        method_named(arm_config(str(task), settings).algorithm, METHODS)
    else:
        loop_settings.require_settings(settings)


def check(folder: str | Path) -> Certificate:
    """Derive the certificate in a run folder again, from its plant and its controller's arrays.

    Raises:
        NotCertified: The proof does not hold. The message names the condition that fails.
        InputError: A file cannot be read.
    """
    from steadyhand.certificate import storage
    from steadyhand.controller.storage import NAME, SavedController, finished
    from steadyhand.documents import inspect

    def outer(saved: SavedController, plants: Sequence[Plant]) -> tuple[str, ...]:
        return _kind(saved, NotCertified).verify(saved, plants)

    if inspect(finished(Path(folder)), NAME, SavedController).content.kind == "admittance":
        from steadyhand.arm.admittance import certificate

        return certificate.check(folder)
    return storage.check(folder, outer)


def load(
    folder: str | Path,
    dt: float | None = None,
    residual: bool = True,
    *,
    compiled: bool = False,
    force: bool = False,
) -> Controller | ArmController | AdmittanceController:
    """Load a run's controller, ready to step. This needs only NumPy, msgspec and safetensors.

    Args:
        dt: Your loop's period. One that the certificate does not cover is refused.
        residual: With False only the core runs. A six-axis arm then runs with no planner.
        compiled: Compile the step to C now, with `cc` or with `$CC`. The controller behaves the
            same, to within rounding, and a step takes microseconds.
        force: Load a run that was saved with no proof, which otherwise raises NotCertified.
            A proof is not derived again here: `check` does that.
    """
    from steadyhand.controller.storage import UNCERTIFIED, read_controller

    saved = read_controller(folder)
    kind = _kind(saved)
    if not force and (UNCERTIFIED in saved.settings or kind.is_baseline(saved)):
        raise NotCertified(f"the run in {folder} has no proof. To load it, pass force=True")
    controller = kind.running(saved, dt, residual)
    return kind.compiled(controller) if compiled else controller


def evaluate(
    folder: str | Path, *, shifted: bool = False, episodes: int | None = None, seed: int = 0
) -> LoopEvaluation | ArmEvaluation:
    """Simulate a run's controller. The result is plain data, which JSON can hold.

    Args:
        shifted: Draw a loop's plants from a wider range than training saw, or make an arm rough.
        episodes: By default 8,000 for a small loop, and 100 for an arm.
        seed: Episode k of a seed is the same for every controller.
    """
    from steadyhand.controller.storage import read_controller

    require_count("seed", seed, 0, MAX_SEED)
    if episodes is not None:
        require_count("episodes", episodes, 1, MAX_EPISODES)
    return _kind(read_controller(folder)).evaluate(Path(folder), shifted, episodes, seed)


def export(
    folder: str | Path,
    out: str | Path,
    format: Literal["c", "onnx", "fmu"] = "c",
    *,
    name: str = "controller",
    precision: Literal["float64", "float32"] = "float64",
    self_test: bool | None = None,
    dt: float | None = None,
    residual: bool = True,
    outside_agent: bool = False,
    force: bool = False,
) -> list[Path]:
    """Write a run's controller into the folder `out`, overwriting nothing. Returns the new files.

    Args:
        format: C99, an ONNX graph, or an FMI 2.0 co-simulation unit.
        name: The prefix of the file names and of the C symbols.
        precision: For C and an FMU. In float32 a loop's rounding is proved too.
        self_test: Add a C file of test vectors to run on the target. The default in float32.
        dt: Your loop's period, which the certificate must cover. An arm's default is 1 ms.
        residual: With False only the core is exported.
        outside_agent: An input takes the place of the residual's network, as in `CertifiedLoop`.
        force: Export a run whose check fails, which otherwise raises NotCertified.
    """
    from steadyhand.exports.folder import Options

    options = Options(format, name, precision, self_test, dt, residual, outside_agent, force)
    return run_export(Path(folder), Path(out), options).paths


def run_export(folder: Path, out: Path, options: Options) -> Exported:
    """`export`, returning also what the files say of themselves."""
    from steadyhand.exports.folder import write_export

    return write_export(
        folder, out, options, check, lambda saved: _kind(saved).interface(saved, options)
    )


def play(
    folder: str | Path,
    video: str | Path | None = None,
    *,
    episode: int = 0,
    seed: int = 0,
    shifted: bool = False,
) -> None:
    """Show one episode of an arm's `evaluate`; or write it to `video`, a new .mp4 or .gif."""
    from steadyhand.arm.training.evaluation import restore
    from steadyhand.arm.training.play import play_arm
    from steadyhand.experiments.hiro.control import LOW_LEVELS

    require_count("episode", episode, 0, MAX_EPISODES)
    require_count("seed", seed, 0, MAX_SEED)
    play_arm(restore(folder, visuals=True, low_levels=LOW_LEVELS), video, episode, seed, shifted)


def replay(folder: str | Path, episode: int, *, shifted: bool = False, seed: int = 0) -> Sample:
    """Simulate one episode of a loop's `evaluate` again, by its index.

    Returns:
        The arrays `output`, `reference`, `command` and `error`, with a row for each period.
    """
    from steadyhand.runs.evaluation import contenders, trajectories

    require_count("episode", episode, 0, MAX_EPISODES)
    require_count("seed", seed, 0, MAX_SEED)
    _use_jax()
    task, laws = contenders(Path(folder))
    run = trajectories(task, laws["controller"], episode, 1, seed, shifted)
    return type(run)(*(signal[:, 0] for signal in run))


def is_arm(task: object) -> bool:
    return task in ARM_TASKS or (isinstance(task, str | Path) and str(task).endswith(".xml"))


class _Kind(Protocol):
    """What the verbs need of each kind of saved controller."""

    def is_baseline(self, saved: SavedController) -> bool:
        """Whether its method has no proof. Format 1 has no other mark of an uncertified run."""

    def verify(self, saved: SavedController, plants: Sequence[Plant]) -> tuple[str, ...]:
        """See `certificate.storage.OuterLayers`."""

    def running(
        self, saved: SavedController, dt: float | None, residual: bool
    ) -> Controller | ArmController | AdmittanceController: ...

    def compiled(self, controller: Any) -> Controller | ArmController | AdmittanceController: ...

    def interface(self, saved: SavedController, options: Options) -> Interface: ...

    def evaluate(
        self, folder: Path, shifted: bool, episodes: int | None, seed: int
    ) -> LoopEvaluation | ArmEvaluation: ...


class _Loop:
    def is_baseline(self, saved: SavedController) -> bool:
        return "baseline" in saved.settings

    def verify(self, saved: SavedController, plants: Sequence[Plant]) -> tuple[str, ...]:
        return ()

    def running(self, saved: SavedController, dt: float | None, residual: bool) -> Controller:
        from steadyhand.controller.runtime import running

        return running(saved, dt, residual)

    def compiled(self, controller: Controller) -> Controller:
        from steadyhand.exports.compiled import CompiledController

        return CompiledController(controller)

    def interface(self, saved: SavedController, options: Options) -> Interface:
        from steadyhand.exports.loop import loop_interface

        controller = self.running(saved, options.dt, options.residual)
        if not options.float32:
            return loop_interface(controller, options.outside_agent)
        from steadyhand.design.analysis.rounding import prove_rounding
        from steadyhand.exports.loop_float32 import float32_interface

        return float32_interface(controller, options.outside_agent, prove_rounding)

    def evaluate(
        self, folder: Path, shifted: bool, episodes: int | None, seed: int
    ) -> LoopEvaluation:
        from steadyhand.runs.evaluation import evaluate_loop

        _use_jax()
        return evaluate_loop(folder, shifted, episodes, seed)


class _Arm:
    def is_baseline(self, saved: SavedController) -> bool:
        from steadyhand.arm.control.tracking import CORE

        return saved.settings.get("low_level") != CORE.name

    def verify(self, saved: SavedController, plants: Sequence[Plant]) -> tuple[str, ...]:
        from steadyhand.arm.proof.axis import verify_arm

        return verify_arm(saved, plants)

    def running(self, saved: SavedController, dt: float | None, residual: bool) -> Any:
        from steadyhand.arm.control.controller import ArmController
        from steadyhand.experiments.hiro.control import LOW_LEVELS

        return ArmController(saved, dt, LOW_LEVELS)

    def compiled(self, controller: Any) -> Any:
        from steadyhand.arm.compiled import CompiledArmController

        return CompiledArmController(controller)

    def interface(self, saved: SavedController, options: Options) -> Interface:
        from steadyhand.arm.export import DEFAULT_PERIOD, arm_interface
        from steadyhand.exports.program import in_float32

        if options.outside_agent:
            raise InputError("an arm's export holds its own planner: it takes no outside agent")
        period = DEFAULT_PERIOD if options.dt is None else options.dt
        interface = arm_interface(self.running(saved, period, options.residual))
        return in_float32(interface) if options.float32 else interface

    def evaluate(
        self, folder: Path, shifted: bool, episodes: int | None, seed: int
    ) -> ArmEvaluation:
        from steadyhand.arm.robot.settings import EXACT, ROUGH
        from steadyhand.arm.training.evaluation import evaluate_arm, restore
        from steadyhand.experiments.hiro.control import LOW_LEVELS

        run = restore(folder, low_levels=LOW_LEVELS)
        return evaluate_arm(run, ROUGH if shifted else EXACT, episodes, seed)


class _SixAxisArm(_Arm):
    def is_baseline(self, saved: SavedController) -> bool:
        return False

    def running(self, saved: SavedController, dt: float | None, residual: bool) -> Any:
        from steadyhand.arm.admittance.controller import AdmittanceController

        return AdmittanceController(saved, dt, planner=residual)

    def compiled(self, controller: Any) -> Any:
        from steadyhand.arm.compiled import CompiledAdmittanceController

        return CompiledAdmittanceController(controller)

    def interface(self, saved: SavedController, options: Options) -> Interface:
        from steadyhand.arm.admittance.export import admittance_interface
        from steadyhand.exports.program import in_float32

        planner = options.residual and not options.outside_agent
        interface = admittance_interface(saved, options.dt, planner)
        return in_float32(interface) if options.float32 else interface


_KINDS: dict[str, _Kind] = {"loop": _Loop(), "arm": _Arm(), "admittance": _SixAxisArm()}


def _kind(saved: SavedController, error: type[Exception] = InputError) -> _Kind:
    if saved.kind not in _KINDS:
        raise error(f"the controller is of an unknown kind, {saved.kind!r}")
    return _KINDS[saved.kind]


def _use_jax() -> None:
    from steadyhand.runs.compilation import remember_compilations

    remember_compilations()
