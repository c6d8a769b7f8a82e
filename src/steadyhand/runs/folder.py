"""A run's folder: one writer at a time, nothing overwritten, and checkpoints that are atomic."""

from __future__ import annotations

import contextlib
import csv
import io
import platform
from collections.abc import Collection, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from steadyhand.documents import FORMAT_VERSION, checksum_of, read_bounded, write_atomically
from steadyhand.errors import InputError

CONFIG, CHECKPOINT, METRICS = "config.json", "checkpoint.safetensors", "metrics.csv"
_LOCK = ".lock"
_LIBRARIES = ("steadyhand", "numpy", "scipy", "jax", "optax", "equinox")
_BAD_TABLE = (ValueError, TypeError, csv.Error)
Row = dict[str, float]


class _ConfigFile(msgspec.Struct):
    version: int
    config: dict[str, Any]
    python: str
    libraries: dict[str, str]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._earlier_config: bytes | None = None  # if a resume has replaced it

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: str | Path, config: Mapping[str, Any], resume: bool) -> Iterator[RunFolder]:
        """Hold the folder for one run. To resume, only `steps` may differ from how it was begun."""
        folder = cls(Path(path))
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            folder._require_free(resume)
            with filelock.FileLock(folder.path / _LOCK, timeout=0):
                folder._require_free(resume)
                folder._record(dict(config))
                yield folder
        except filelock.Timeout:
            raise InputError(
                f"another run is writing to {path}: wait, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write to {path}: {error.strerror or error}. What was saved is intact: "
                "fix that, then add --resume"
            ) from None

    @property
    def started(self) -> bool:
        return (self.path / CONFIG).exists()

    def config(self) -> dict[str, Any]:
        try:
            saved = msgspec.json.decode(read_bounded(self.path / CONFIG), type=_ConfigFile)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(f"cannot read {self.path / CONFIG}: {error}") from None
        if saved.version > FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {saved.version}: upgrade steadyhand")
        return saved.config

    def begun(self, resume: bool, keys: Collection[str]) -> dict[str, Any]:
        """These settings as the run was begun with them, if there is one to resume."""
        config = self.config() if resume and self.started else {}
        return {key: config[key] for key in keys if key in config}

    def abandon(self) -> None:
        """Free a folder whose run never got as far as saving anything."""
        if {path.name for path in self.path.iterdir()} <= {CONFIG, _LOCK}:
            (self.path / CONFIG).unlink()

    def save(self, arrays: list[Any], rows: list[Row]) -> None:
        """The state and the metrics so far, in one file, so that they cannot disagree."""
        tensors = {str(index): np.asarray(array, order="C") for index, array in enumerate(arrays)}
        tensors["metrics"] = np.frombuffer(_table(rows), np.uint8)
        sealed = safetensors.numpy.save(tensors, {"checksum": checksum_of(None, tensors)})
        write_atomically(self.path / CHECKPOINT, sealed)

    def restore(self, like: list[Any]) -> tuple[list[np.ndarray], list[Row]] | None:
        path = self.path / CHECKPOINT
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "numpy") as file:
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                if file.metadata() != {"checksum": checksum_of(None, tensors)}:
                    raise ValueError("it changed after it was saved")
            rows = _rows(tensors.pop("metrics").tobytes())
            arrays = [tensors[str(index)] for index in range(len(tensors))]
        except (safetensors.SafetensorError, KeyError, *_BAD_TABLE) as error:
            raise InputError(
                f"cannot read {path}: {error}. Delete it to train again from the start"
            ) from None
        if len(arrays) == len(like) + 1 and np.array_equal(arrays[-1], len(rows)):
            arrays.pop()  # a loop's checkpoint in format 1 ends with the number of its rows
        if [array.shape for array in arrays] != [np.shape(array) for array in like]:
            if self._earlier_config:
                write_atomically(self.path / CONFIG, self._earlier_config)
            raise InputError(
                f"the learner's state in {path} does not fit this version or these settings, so "
                "training cannot go on from it. The run is intact: train again with another --out"
            )
        return arrays, rows

    def write_metrics(self, rows: list[Row]) -> None:
        write_atomically(self.path / METRICS, _table(rows))

    def metrics(self) -> list[Row]:
        table = read_bounded(self.path / METRICS)
        try:
            return _rows(table)
        except _BAD_TABLE as error:
            raise InputError(f"cannot read {self.path / METRICS}: {error}") from None

    def _require_free(self, resume: bool) -> None:
        used = any(p.name not in (_LOCK, f"{CONFIG}.partial") for p in self.path.iterdir())
        if used and not (resume and self.started):
            remedy = "add --resume to continue it, or " * self.started
            raise InputError(
                f"{self.path} is not empty, and is never overwritten: {remedy}choose another --out"
            )

    def _record(self, config: dict[str, Any]) -> None:
        if self.started:
            saved = self.config()
            given = msgspec.json.decode(msgspec.json.encode(config))
            for key in {**saved, **given}:
                if key != "steps" and saved.get(key) != given.get(key):
                    raise InputError(
                        f"{self.path} was begun with {key} = {saved.get(key)}, not "
                        f"{given.get(key)}: resume it as it was, or choose another --out"
                    )
            if saved == given:
                return
            self._earlier_config = read_bounded(self.path / CONFIG)
        versions = {name: metadata.version(name) for name in _LIBRARIES}
        content = _ConfigFile(FORMAT_VERSION, config, platform.python_version(), versions)
        write_atomically(self.path / CONFIG, msgspec.json.format(msgspec.json.encode(content)))


def _table(rows: list[Row]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: 0 for row in rows for key in row}), restval="nan")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _rows(table: bytes) -> list[Row]:
    reader = csv.DictReader(io.StringIO(table.decode("utf-8-sig")))
    return [{key: float(value) for key, value in row.items()} for row in reader]
