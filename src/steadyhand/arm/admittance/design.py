"""From requirements and the arm's inertia to gains, and their proof."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import scipy.optimize

from steadyhand.arm.admittance import search, storage
from steadyhand.arm.admittance.certificate import ContactCertificate, publish, rounded
from steadyhand.arm.admittance.checker import ContactProof
from steadyhand.arm.admittance.law import Admittance
from steadyhand.arm.admittance.plant import Envelope
from steadyhand.arm.admittance.requirements import ContactRequirements
from steadyhand.arm.control.task_space import TASK_AXES
from steadyhand.arm.robot.model import Arm, load_arm
from steadyhand.arm.tasks.task import SCENES, arm_task
from steadyhand.controller.build import pi_core
from steadyhand.errors import InputError, NotCertified
from steadyhand.runs.folder import RunFolder

SLOPE_SHARE = 0.3
STOP_RATIO = 6.0  # of a guard's force to the force allowed, by default
FASTEST_LOOP = 400.0  # 1/s: damping over the least inertia
# Each is tried: that rate times the loop's delay, a period included.
LOOP_GAINS = (0.8, 0.55, 0.3, 0.15)
# The law's virtual mass, as a multiple of the tip's most inertia.
MASS_RATIOS = np.geomspace(0.25, 32, 29)


class Design(NamedTuple):
    gains: Admittance
    envelope: Envelope
    proof: ContactProof


def design_arm(
    scene: str | Path,
    out: str | Path,
    requirements: ContactRequirements | None = None,
    *,
    tip: str = "tip",
) -> ContactCertificate:
    """Design and prove a six-axis controller that follows your own subgoals, and save it in `out`.

    `scene` is an MJCF file, and `tip` the site at the tool's tip; or a built-in task, for its
    Panda and tool. Raises NotCertified, with what would pass, if no gains meet the requirements.
    """
    requirements = requirements or ContactRequirements()
    arm = arm_task(scene, tip).arm if scene in SCENES else load_arm(Path(scene), tip)
    found = design(arm, requirements)
    config = {"scene": str(scene), "tip": tip, **dataclasses.asdict(requirements)}
    with RunFolder.open(out, config, resume=False) as folder:
        settings = settings_of(arm, requirements, found)
        saved = storage.pack(Path(scene).stem, settings, pi_core(1))
        return publish(folder.path, saved, found.proof)


def settings_of(arm: Arm, requirements: ContactRequirements, found: Design) -> storage.Settings:
    stop = requirements.stop_force or STOP_RATIO * requirements.force
    # A steady push of `stop` moves the tip at compliance times that.
    guards = arm.guards._replace(force=stop, power=found.gains.compliance * stop**2 / 4)
    return storage.Settings(found.gains, found.envelope, arm.gains, guards)


def design(arm: Arm, requirements: ContactRequirements) -> Design:
    """The lightest virtual mass that has a proof: it yields soonest to a force."""
    if len(arm.joints) < TASK_AXES:
        raise InputError(f"six axes need six joints, and this arm has {len(arm.joints)}")
    lever, (least, most) = _balanced(arm.mobilities)
    margin = requirements.inertia_margin
    inertia = rounded(least / margin, -1, 2), rounded(most * margin, 1, 2)
    return _design(lever, inertia, requirements)


@functools.cache
def _design(lever: float, inertia: tuple[float, float], asked: ContactRequirements) -> Design:
    delays = asked.force_delay, asked.command_delay
    envelope = Envelope(
        asked.periods, asked.stiffness, *delays, SLOPE_SHARE, inertia, asked.velocity_lag
    )
    likely: list[Admittance] = []
    for loop_gain in LOOP_GAINS[: 1 if asked.velocity_lag else None]:
        tried = [_gains(lever, inertia, asked, loop_gain, ratio) for ratio in MASS_RATIOS]
        tried = [g for g in dict.fromkeys(tried) if not likely or g.cutoff > likely[0].cutoff]
        likely[:0] = tried[_first_likely(tried, envelope) :][:3]
    for gains in likely:
        with contextlib.suppress(NotCertified):
            return Design(gains, envelope, search.prove(gains, envelope))
    remedy = "Shorten the delays or the period, or narrow the inertia margin"
    for share in 0.5 ** np.arange(1, 11):
        softer = msgspec.structs.replace(envelope, stiffness=share * asked.stiffness)
        tried = [_gains(lever, inertia, asked, LOOP_GAINS[0], r) for r in MASS_RATIOS[::4]]
        if any(search.looks_provable(gains, softer) for gains in tried):
            remedy = (
                f"About {softer.stiffness:.3g} N/m would pass. For more, shorten the delays or the "
                "period, or ask for less speed for each newton of force"
            )
            break
    raise NotCertified(f"no gains were proved on {asked.stiffness:g} N/m. {remedy}")


def _first_likely(tried: list[Admittance], envelope: Envelope) -> int:
    """In strides, and then one by one: too heavy a mass can fail as well."""
    for index in reversed(range(len(tried) - 1, -1, -4)):
        if search.looks_provable(tried[index], envelope):
            lighter = range(max(index - 3, 0), index)
            return next((i for i in lighter if search.looks_provable(tried[i], envelope)), index)
    return len(tried)


def _gains(
    lever: float,
    inertia: tuple[float, float],
    asked: ContactRequirements,
    gain: float,
    ratio: float,
) -> Admittance:
    period, (least, most) = max(asked.periods), inertia
    damping = least * min(FASTEST_LOOP, gain / (period + 2 * asked.command_delay))
    compliance = asked.speed / asked.force
    # The reference stays slower than whatever follows it.
    lag = most / damping if asked.velocity_lag is None else asked.velocity_lag + asked.command_delay
    cutoff = 1 / max(compliance * float(ratio) * most, lag + period)
    approach, integral = cutoff / 3, damping / most / 4
    rates = cutoff, damping, integral, integral / 4
    return Admittance(period, approach, compliance, *rates, lever, asked.speed / approach)


def _balanced(mobility: np.ndarray) -> tuple[float, tuple[float, float]]:
    """The lever that makes the tip's inertia most nearly the same every way, and its extremes."""

    def inertias(lever: float) -> np.ndarray:
        lengths = np.repeat([1, lever], 3)
        return 1 / np.linalg.eigvalsh(mobility * np.outer(lengths, lengths))[[-1, 0]]

    best = scipy.optimize.minimize_scalar(
        lambda lever: np.ptp(np.log(inertias(lever))), bounds=(0.01, 2), method="bounded"
    )
    lever = rounded(best.x, 1, 2)
    return lever, tuple(inertias(lever))
