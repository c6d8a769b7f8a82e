"""A certificate on disk, beside the controller that it speaks of."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from steadyhand import documents
from steadyhand.arm.control import storage as arm_storage
from steadyhand.arm.proof import axis
from steadyhand.certificate.checker import verify
from steadyhand.certificate.condition import require
from steadyhand.certificate.proof import Claims, Proof
from steadyhand.certificate.statement import Certificate, ProvedCase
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


def publish(
    folder: Path,
    controller: SavedController,
    cases: Sequence[tuple[Plant, Proof]],
    notes: Sequence[str] = (),
) -> None:
    """Save a controller with its proofs, after checking them. With no case it is uncertified."""
    proved = _derive(controller, cases).cases if cases else ()
    saved = tuple(SavedCase(case.plant, case.claims, case.proof) for case in proved)
    checksum = documents.write(folder, controllers.NAME, controller)
    documents.write(folder, NAME, SavedCertificate(checksum, tuple(notes), saved), _INLINE)


def check(folder: str | Path) -> Certificate:
    """Derive the certificate in a run folder again, from its plant and its controller's arrays.

    Raises NotCertified with the condition that fails, and InputError if a file cannot be read.
    """
    return checked(folder)[1]


def checked(folder: str | Path) -> tuple[SavedController, Certificate]:
    """`check`, with the very controller that it checked: the folder may change afterwards."""
    controller = documents.inspect(
        controllers.finished(Path(folder)), controllers.NAME, SavedController
    )
    certificate = documents.inspect(Path(folder), NAME, SavedCertificate)
    saved, content = controller.content, certificate.content
    require(len(content.cases), "the run has no proof. " + " ".join(content.notes))
    try:
        derived = _derive(saved, [(case.plant, case.proof) for case in content.cases])
    except InputError as error:
        raise NotCertified(str(error)) from None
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


def _derive(controller: SavedController, cases: Sequence[tuple[Plant, Proof]]) -> Certificate:
    """What the proofs establish of all that this controller runs, and not only of its law."""
    law, plants = controller.law, [plant for plant, _ in cases]
    for plant in plants:
        same = (controller.dt, controller.time_unit) == (plant.dt, plant.time_unit)
        require(same, "period: the controller and the plant differ")
        same = (controller.inputs, controller.measurements) == (plant.inputs, plant.measurements)
        require(same, "signals: their names or units in the controller and the plant differ")
    notes: tuple[str, ...] = ()
    if controller.kind != "loop":
        settings = arm_storage.unpack_arm(controller)[1]
        notes = axis.not_proved(settings, axis.require_own_axis(settings, plants))
    proved = (ProvedCase(plant, proof, verify(plant, law, proof)) for plant, proof in cases)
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
