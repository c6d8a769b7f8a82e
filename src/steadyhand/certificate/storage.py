"""A certificate on disk, beside the controller that it speaks of."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from steadyhand import documents
from steadyhand.certificate.case import ProvedCase
from steadyhand.certificate.checker import verify
from steadyhand.certificate.condition import require
from steadyhand.certificate.proof import Claims, Proof
from steadyhand.certificate.statement import Certificate
from steadyhand.controller import storage as controllers
from steadyhand.controller.storage import SavedController
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.plant import Plant

NAME = "certificate"
_LOWER_BOUNDS = ("start", "offset_free")  # the other claims are upper bounds
_INLINE = 64  # arrays this small stand in the JSON, where people can read them


class SavedCase(msgspec.Struct, frozen=True, eq=False):
    plant: Plant
    claims: Claims
    proof: Proof


class SavedCertificate(msgspec.Struct, frozen=True, eq=False):
    controller_checksum: str
    notes: tuple[str, ...]  # further assumptions and limits, or why there is no case
    cases: tuple[SavedCase, ...]


# Verifies that proofs of these plants hold for all that a controller runs round its law, or raises
# NotCertified. Returns what is left unproved.
OuterLayers = Callable[[SavedController, Sequence[Plant]], tuple[str, ...]]


def law_alone(controller: SavedController, _: Sequence[Plant]) -> tuple[str, ...]:
    if controller.kind != "loop":
        raise InputError(
            f"this needs the controller of a loop, not of the kind {controller.kind!r}"
        )
    return ()


def publish(
    folder: Path,
    controller: SavedController,
    cases: Sequence[tuple[Plant, Proof]],
    notes: Sequence[str] = (),
    outer: OuterLayers = law_alone,
) -> None:
    """Save a controller with its proofs, after checking them. With no case it is uncertified."""
    proved = _derive(controller, cases, outer).cases if cases else ()
    if not cases:  # a machine that only runs controllers has no certificate to look at
        marked = controller.settings | {controllers.UNCERTIFIED: " ".join(notes)}
        controller = msgspec.structs.replace(controller, settings=marked)
    saved = tuple(SavedCase(case.plant, case.claims, case.proof) for case in proved)
    checksum = documents.write(folder, controllers.NAME, controller)
    documents.write(folder, NAME, SavedCertificate(checksum, tuple(notes), saved), _INLINE)


def check(folder: str | Path, outer: OuterLayers = law_alone) -> Certificate:
    """Derive the certificate in a run folder again, from its plant and its controller's arrays.

    Raises NotCertified with the condition that fails, and InputError if a file cannot be read.
    """
    return checked(folder, outer)[1]


def checked(
    folder: str | Path, outer: OuterLayers = law_alone
) -> tuple[SavedController, Certificate]:
    """`check`, with the very controller that it checked: the folder may change afterwards."""
    controller = documents.inspect(
        controllers.finished(Path(folder)), controllers.NAME, SavedController
    )
    certificate = documents.inspect(Path(folder), NAME, SavedCertificate)
    saved, content = controller.content, certificate.content
    require(len(content.cases), "the run has no proof. " + " ".join(content.notes))
    derived = _derive(saved, [(case.plant, case.proof) for case in content.cases], outer)
    for stated, case in zip(content.cases, derived.cases, strict=True):
        for name, follows in _follow(stated.claims, case.claims):
            require(follows, f"claims: the saved {name} is wrong")
    require(controller.intact, "checksum: the controller changed after it was saved")
    require(certificate.intact, "checksum: the certificate changed after it was saved")
    require(
        content.controller_checksum == controller.checksum,
        "checksum: the certificate was made for another controller",
    )
    notes = derived.notes or content.notes
    return saved, dataclasses.replace(derived, notes=notes, checksum=certificate.checksum)


def _derive(
    controller: SavedController, cases: Sequence[tuple[Plant, Proof]], outer: OuterLayers
) -> Certificate:
    """What the proofs establish of all that this controller runs, and not only of its law."""
    plants = [plant for plant, _ in cases]
    for plant in plants:
        same = (controller.dt, controller.time_unit) == (plant.dt, plant.time_unit)
        require(same, "period: the controller and the plant differ")
        same = (controller.inputs, controller.measurements) == (plant.inputs, plant.measurements)
        same &= controller.disturbances == plant.measured_signals
        require(same, "signals: their names or units in the controller and the plant differ")
    notes = outer(controller, plants)
    try:
        law = controller.law
        proved = [ProvedCase(plant, proof, verify(plant, law, proof)) for plant, proof in cases]
    except InputError as error:
        raise NotCertified(str(error)) from None
    return Certificate(law, tuple(proved), notes)


def _follow(stated: Any, derived: Any) -> Iterator[tuple[str, Any]]:
    """Whether each saved claim follows from the derived one, which a later checker may sharpen."""
    for name, true in msgspec.structs.asdict(derived).items():
        said = getattr(stated, name)
        if said is None or true is None:
            yield name, said is None
        elif isinstance(true, msgspec.Struct):
            yield from _follow(said, true)
        else:
            less, more = (said, true) if name in _LOWER_BOUNDS else (true, said)
            yield name, np.shape(less) == np.shape(more) and np.all(less <= more * (1 + 1e-6))
