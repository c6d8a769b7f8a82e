"""A certificate on disk, beside the controller that it speaks of."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from steadyhand import documents
from steadyhand.certificate.checker import verify
from steadyhand.certificate.premises import require
from steadyhand.certificate.proof import Claims, Proof
from steadyhand.certificate.statement import Certificate, ProvedCase
from steadyhand.controller import storage as controllers
from steadyhand.controller.storage import SavedController
from steadyhand.errors import InputError, NotCertified
from steadyhand.plants.plant import Plant

NAME = "certificate"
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
    law = controller.law
    saved = tuple(SavedCase(plant, verify(plant, law, proof), proof) for plant, proof in cases)
    checksum = documents.write(folder, controllers.NAME, controller)
    documents.write(folder, NAME, SavedCertificate(checksum, tuple(notes), saved), _INLINE)


def check(folder: str | Path) -> Certificate:
    """Derive the certificate in a run folder again, from its plant and its controller's arrays.

    Raises NotCertified with the condition that fails, and InputError if a file cannot be read.
    """
    controller = documents.inspect(
        controllers.finished(Path(folder)), controllers.NAME, SavedController
    )
    certificate = documents.inspect(Path(folder), NAME, SavedCertificate)
    saved, content = controller.content, certificate.content
    require(len(content.cases), "the run has no proof. " + " ".join(content.notes))
    try:
        law = saved.law
    except InputError as error:
        raise NotCertified(str(error)) from None
    cases = []
    for case in content.cases:
        require(saved.dt == case.plant.dt, "period: the controller and the plant differ")
        claims = verify(case.plant, law, case.proof)
        for name, derived in msgspec.structs.asdict(claims).items():
            require(
                _agree(getattr(case.claims, name), derived), f"claims: the saved {name} is wrong"
            )
        cases.append(ProvedCase(case.plant, case.proof, claims))
    require(controller.intact, "checksum: the controller changed after it was saved")
    require(certificate.intact, "checksum: the certificate changed after it was saved")
    require(
        content.controller_checksum == controller.checksum,
        "checksum: the certificate was made for another controller",
    )
    return Certificate(law, tuple(cases), content.notes, certificate.checksum)


def _agree(stated: Any, derived: Any) -> bool:
    if stated is None or derived is None:
        return stated is derived
    if isinstance(derived, msgspec.Struct):
        return all(map(_agree, *map(msgspec.structs.astuple, (stated, derived))))
    return np.shape(stated) == np.shape(derived) and np.allclose(stated, derived, 1e-6, 0)
