"""Reinforcement learning of controllers that are proved stable.

Names are imported on first use, so that loading a controller needs neither JAX nor MuJoCo.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from steadyhand.environments.registration import register_with_gymnasium as _register_with_gymnasium

if TYPE_CHECKING:
    from steadyhand.api import certify as certify
    from steadyhand.api import evaluate as evaluate
    from steadyhand.api import replay as replay
    from steadyhand.api import train as train
    from steadyhand.arm.control.task_space import ArmState as ArmState
    from steadyhand.arm.training.play import play as play
    from steadyhand.certificate.statement import Certificate as Certificate
    from steadyhand.certificate.storage import check as check
    from steadyhand.controller.runtime import Controller as Controller
    from steadyhand.controller.runtime import load as load
    from steadyhand.design.analysis.linearised import closed_loop as closed_loop
    from steadyhand.design.refusal import Refusal as Refusal
    from steadyhand.design.synthesis.stepwise import StepwiseController as StepwiseController
    from steadyhand.environments.agent import Agent as Agent
    from steadyhand.environments.training import train_agent as train_agent
    from steadyhand.environments.wrapper import CertifiedLoop as CertifiedLoop
    from steadyhand.errors import ControllerFault as ControllerFault
    from steadyhand.errors import InputError as InputError
    from steadyhand.errors import NotCertified as NotCertified
    from steadyhand.experiments.reproduce.driver import reproduce as reproduce
    from steadyhand.exports.folder import export as export
    from steadyhand.plants.from_control import from_control as from_control
    from steadyhand.plants.linear import linear_plant as linear_plant
    from steadyhand.plants.linear import read_plant as read_plant
    from steadyhand.plants.nonlinear import nonlinear_plant as nonlinear_plant
    from steadyhand.plants.plant import Plant as Plant
    from steadyhand.plants.tracing import in_contact as in_contact
    from steadyhand.runs.report.plots import plot_learning as plot_learning
    from steadyhand.runs.report.plots import plot_responses as plot_responses
    from steadyhand.runs.report.plots import plot_slopes as plot_slopes
    from steadyhand.runs.sweep.driver import sweep as sweep

_HOMES = {
    "api": "certify evaluate replay train",
    "certificate.statement": "Certificate",
    "certificate.storage": "check",
    "arm.control.task_space": "ArmState",
    "controller.runtime": "Controller load",
    "design.analysis.linearised": "closed_loop",
    "design.refusal": "Refusal",
    "design.synthesis.stepwise": "StepwiseController",
    "errors": "ControllerFault InputError NotCertified",
    "exports.folder": "export",
    "plants.from_control": "from_control",
    "plants.linear": "linear_plant read_plant",
    "plants.nonlinear": "nonlinear_plant",
    "plants.plant": "Plant",
    "plants.tracing": "in_contact",
    "arm.training.play": "play",
    "environments.agent": "Agent",
    "environments.training": "train_agent",
    "runs.report.plots": "plot_learning plot_responses plot_slopes",
    "experiments.reproduce.driver": "reproduce",
    "runs.sweep.driver": "sweep",
    "environments.wrapper": "CertifiedLoop",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

_register_with_gymnasium()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'steadyhand' has no attribute {name!r}")
    return getattr(importlib.import_module(f"steadyhand.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
