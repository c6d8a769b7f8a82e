"""Saved data: NAME.json holds a typed, versioned structure and NAME.safetensors its arrays.

Reading runs no code. A checksum over the content catches damage and edits; it is not a signature.
A large matrix that is nearly all zeros is saved as its shape, and its entries' places and values.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from steadyhand import format_1
from steadyhand.errors import InputError

FORMAT_VERSION = 2
MAX_FILE_BYTES = 256 * 2**20
MAX_EXPANDED_BYTES = 2 * 2**30  # of all the sparse matrices in one document
_LEAST_SPARSE = 2**16  # numbers in a matrix
_MALFORMED = ValueError, LookupError, TypeError, AttributeError
Content = TypeVar("Content")


class _Envelope(msgspec.Struct):
    format: str
    version: int
    checksum: str = ""
    content: Any = None


class _Sparse(msgspec.Struct, forbid_unknown_fields=True):
    shape: tuple[int, int]
    places: Any  # counted along the rows
    values: Any


class Document(NamedTuple, Generic[Content]):
    content: Content
    checksum: str  # of the content as it is now
    intact: bool  # whether that is the checksum it was saved with


def write(folder: Path, name: str, content: msgspec.Struct, inline: int = 0) -> str:
    """Save `content`, with arrays of up to `inline` numbers in the JSON. Returns its checksum."""
    tensors: dict[str, np.ndarray] = {}

    def store(value: Any) -> Any:
        array = np.asarray(value, order="C")
        if array.ndim == 0 and isinstance(value, np.generic):
            return array.item()
        if 0 < array.size <= inline and np.isfinite(array).all():
            return array.tolist()
        if array.ndim == 2 and array.size >= _LEAST_SPARSE and array.dtype == np.float64:
            places = np.flatnonzero(array != 0)
            if 8 * len(places) < array.size:
                return _Sparse(array.shape, places, array.flat[places])
        key = f"{name}.{len(tensors)}"
        tensors[key] = array
        return key

    plain = msgspec.json.decode(msgspec.json.encode(content, enc_hook=store))
    envelope = _Envelope(f"steadyhand.{name}", FORMAT_VERSION, checksum_of(plain, tensors), plain)
    write_atomically(folder / f"{name}.safetensors", safetensors.numpy.save(tensors))
    write_atomically(folder / f"{name}.json", msgspec.json.format(msgspec.json.encode(envelope)))
    return envelope.checksum


def read(folder: Path, name: str, kind: type[Content]) -> Content:
    document = inspect(folder, name, kind)
    if not document.intact:
        raise InputError(f"{folder / name}.json or its arrays changed after they were saved")
    return document.content


def inspect(folder: Path, name: str, kind: type[Content]) -> Document[Content]:
    """Read a document even if it was edited, so that a checker can name what the edit broke."""
    path = folder / f"{name}.json"
    try:
        envelope = msgspec.json.decode(read_bounded(path), type=_Envelope)
        if envelope.format != f"steadyhand.{name}":
            raise ValueError(f"it is not a steadyhand {name} file")
        if envelope.version not in (1, FORMAT_VERSION):
            raise ValueError(
                f"it has format version {envelope.version}, and this steadyhand reads versions "
                f"1 to {FORMAT_VERSION}: upgrade steadyhand"
            )
        tensors = safetensors.numpy.load(read_bounded(folder / f"{name}.safetensors"))
        room = MAX_EXPANDED_BYTES

        def fetch(value: Any) -> np.ndarray:
            nonlocal room
            if isinstance(value, dict):
                shape, *parts = msgspec.structs.astuple(msgspec.convert(value, _Sparse))
                if (room := room - 8 * abs(shape[0] * shape[1])) < 0:
                    raise ValueError(f"its matrices exceed {MAX_EXPANDED_BYTES // 2**30} GiB")
                return _expanded(shape, *map(fetch, parts))
            if isinstance(value, str) and value not in tensors:
                raise ValueError(f"array {value!r} is missing")
            array = tensors[value] if isinstance(value, str) else np.asarray(value)
            if array.dtype not in (np.float64, np.int64, np.bool_):
                raise ValueError("expected an array of 64-bit numbers")
            return array

        plain = envelope.content
        if envelope.version == 1:
            plain = format_1.upgrade(name, plain, fetch)
        content = msgspec.convert(plain, kind, dec_hook=lambda _, value: fetch(value))
    except (*_MALFORMED, RecursionError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read {folder / name}.json and its arrays: {error}") from None
    checksum = checksum_of(envelope.content, tensors)
    return Document(content, checksum, checksum == envelope.checksum)


def _expanded(shape: tuple[int, int], places: np.ndarray, values: np.ndarray) -> np.ndarray:
    matrix = np.zeros(shape)
    fits = places.dtype == np.int64 and places.shape == values.shape == (places.size,)
    if not (fits and (np.diff(places, prepend=-1, append=matrix.size) > 0).all()):
        raise ValueError("the entries of a sparse matrix do not fit it")
    matrix.flat[places] = values
    return matrix


def read_bounded(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size or limit, limit) + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return data


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` holds all of its old bytes or all of the new."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checksum_of(plain: Any, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(msgspec.json.encode(plain, order="sorted"))
    for key, array in sorted(tensors.items()):
        digest.update(f"{key}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
