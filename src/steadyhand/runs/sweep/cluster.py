"""The same runs on a Ray cluster. No disk is shared: a run's files travel as they change."""

from __future__ import annotations

import contextlib
import logging
import socket
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from steadyhand.documents import write_atomically
from steadyhand.errors import InputError, require_extra
from steadyhand.runs.sweep.plan import PLANT, Trial
from steadyhand.runs.sweep.worker import POLL_SECONDS, Attempt, Ending

Files = dict[str, bytes | None]  # by path within the sweep's folder; None: it was deleted
Stamps = dict[str, tuple[int, int]]


@contextlib.contextmanager
def connected(address: str) -> Iterator[int]:
    """Join a running cluster, and give its number of CPUs."""
    ray = require_extra("ray", "ray")
    if ray.is_initialized():
        raise InputError("this process is already connected to Ray: call ray.shutdown() first")
    try:
        if address != "auto":
            _require_listening(address)
        # Under `uv run`, Ray would upload the current folder. It reads the environment variable
        # of this name only when first imported, which the caller may have done.
        switch = "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV"
        with mock.patch(switch, False, create=True):
            session = ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, ImportError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
    with session:
        yield int(ray.cluster_resources().get("CPU", 0))


class RemoteAttempt:
    """An `Attempt` on the cluster, of which `root` holds an up-to-date copy."""

    def __init__(self, root: Path, trial: Trial) -> None:
        self._ray, self._root, self._folder = require_extra("ray", "ray"), root, trial.folder
        plant = {path.name: path.read_bytes() for path in root.glob(f"{PLANT}.*")}
        files = plant | changes(root, trial.folder, {})
        self._host = self._ray.remote(num_cpus=1)(Host).remote(
            trial, files, metadata.version("steadyhand")
        )
        self._asked = self._host.poll.remote()

    def poll(self) -> Ending | None:
        errors = self._ray.exceptions
        try:
            ending, files = self._ray.get(self._asked, timeout=2 * POLL_SECONDS)
        except errors.GetTimeoutError:  # it may be waiting for a free CPU
            return None
        except errors.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            return Ending(f"its Ray worker was lost: {cause}", lost=True)
        for name in files:
            if (
                not (self._root / name)
                .resolve()
                .is_relative_to(self._root.resolve() / self._folder)
            ):
                return Ending(f"its worker sent a file outside the run's folder: {name}")
        store(self._root, files)
        if ending is None:
            self._asked = self._host.poll.remote()
        return ending

    def close(self) -> None:
        self._ray.kill(self._host)


class Host:
    """The Ray actor: it runs the attempt in a temporary copy of the sweep's folder."""

    def __init__(self, trial: Trial, files: Files, version: str) -> None:
        if (installed := metadata.version("steadyhand")) != version:
            raise InputError(f"this node has steadyhand {installed}, and the sweep has {version}")
        self._scratch = tempfile.TemporaryDirectory(prefix="steadyhand-")
        self._root, self._folder = Path(self._scratch.name), trial.folder
        store(self._root, files)
        self._sent: Stamps = {}
        changes(self._root, self._folder, self._sent)  # the driver has these already
        self._attempt = Attempt(self._root, trial)

    def poll(self) -> tuple[Ending | None, Files]:
        ending = self._attempt.poll()  # first, so that the files of an ended run are complete
        files = changes(self._root, self._folder, self._sent)
        if ending is not None:
            self._scratch.cleanup()
        return ending, files


def changes(root: Path, folder: str, sent: Stamps) -> Files:
    """What differs from `sent`, which is brought up to date. The oldest file comes first.

    Stored in that order, the copy only ever looks as the run itself did, if it is interrupted.
    """
    found: Stamps = {}
    contents = {}
    for path in (root / folder).rglob("*"):
        name = path.relative_to(root).as_posix()
        if path.is_file() and ".partial" not in name and path.name != ".lock":
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                stamp = status.st_mtime_ns, status.st_size
                if sent.get(name) != stamp:
                    contents[name] = path.read_bytes()
                found[name] = stamp
    deleted: Files = dict.fromkeys(sent.keys() - found.keys())
    sent.clear()
    sent.update(found)
    return deleted | {name: contents[name] for name in sorted(contents, key=found.__getitem__)}


def store(root: Path, files: Files) -> None:
    """Each file appears whole, and so does each new folder."""
    paths = {root / name: content for name, content in files.items()}
    for path, content in paths.items():
        if content is None:
            path.unlink(missing_ok=True)
        elif path.parent.exists():
            write_atomically(path, content)
        else:
            partial = Path(f"{path.parent}.partial")
            partial.mkdir(parents=True, exist_ok=True)
            for sibling, data in paths.items():
                if sibling.parent == path.parent and data is not None:
                    write_atomically(partial / sibling.name, data)
            partial.rename(path.parent)


def _require_listening(address: str) -> None:
    """Ray retries a wrong address for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("an address is auto, HOST:PORT or ray://HOST:PORT")
    socket.create_connection((parts.hostname, parts.port), timeout=5).close()
