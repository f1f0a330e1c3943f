"""The state directory: where it is, what lies in it, and which daemon has it."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ids_daemon.config import Config
from ids_daemon.errors import UserError
from ids_daemon.files import expanded, whole_output
from ids_daemon.store.ownership import as_owner_of, hand_over, output_with_mode

log = logging.getLogger(__name__)

SERVICE_STATE, SERVICE_LOGS = Path("/var/lib/ids-daemon"), Path("/var/log/ids-daemon")
STORE_NAME = "incidents.db"
_WRITTEN_IN_PLACE = (
    *(STORE_NAME + suffix for suffix in ("", "-wal", "-shm")),
    "evidence",
    "damaged",
    "sample",
    "eve.json",
)
_LOCK_RETRIES = 10  # A tenth of a second apart, as `running_pid` holds the lock for an instant.


@dataclass(frozen=True)
class StateDirectory:
    path: Path

    @classmethod
    def of(cls, config: Config) -> "StateDirectory":
        if named := config.state_dir or os.environ.get("STATE_DIRECTORY"):
            return cls(expanded(named))
        if os.geteuid() == 0 or os.access(SERVICE_STATE, os.R_OK):
            return cls(SERVICE_STATE)
        try:
            return cls(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "ids-daemon")
        except RuntimeError:  # This user has no home. A command that needs the directory will ask for --state-dir.
            return cls(SERVICE_STATE)

    @property
    def active_model(self) -> Path:
        return self.path / "active.model"

    @property
    def previous_model(self) -> Path:
        return self.path / "previous.model"

    @property
    def running_model(self) -> Path:
        return self.path / "running-model.txt"

    @property
    def sample(self) -> Path:
        return self.path / "sample"

    @property
    def inventory(self) -> Path:
        return self.path / "inventory.npz"

    @property
    def damaged_inventory(self) -> Path:
        return self.path / "inventory.damaged"

    @property
    def replayed_hosts(self) -> Path:
        return self.path / "replayed-hosts.json"

    @property
    def log_positions(self) -> Path:
        return self.path / "log-positions.npz"

    @property
    def verdicts(self) -> Path:
        return self.path / "verdicts"

    @property
    def silences(self) -> Path:
        return self.path / "silences"

    @property
    def sensor_status(self) -> Path:
        return self.path / "sensor.json"

    @property
    def pid_file(self) -> Path:
        return self.path / "daemon.pid"

    @property
    def has_store(self) -> bool:
        return (self.path / STORE_NAME).exists()

    def model(self, config: Config) -> str | Path:
        """What the daemon loads."""
        return config.model or (self.active_model if os.path.lexists(self.active_model) else "default")

    def eve_file(self, config: Config) -> str:
        if config.eve.file:
            return config.eve.file if config.eve.file == "-" else str(expanded(config.eve.file))
        return str(Path(os.environ.get("LOGS_DIRECTORY") or self.path) / "eve.json")

    def create(self) -> None:
        """Also hands its owner the files that release 0.1, run by root, left in it."""
        try:
            with as_owner_of(next(place for place in (self.path, *self.path.absolute().parents) if place.exists())):
                self.path.mkdir(0o750, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot create {self.path}: {error.strerror}; name another with --state-dir") from error
        for name in _WRITTEN_IN_PLACE:
            hand_over(self.path, name)

    def require(self) -> None:
        if not os.access(self.path, os.R_OK | os.X_OK):
            raise UserError(f"cannot open {self.path}; use sudo, or name the daemon's state directory with --state-dir")

    def require_writable(self) -> None:
        self.require()
        if not os.access(self.path, os.W_OK):
            raise UserError(f"{self.path} is read-only for this user; run ids-daemon as its owner or as root")

    def as_owner(self) -> AbstractContextManager[None]:
        return as_owner_of(self.path)

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """A file in this directory or in a folder of it, written whole, for its owner and group alone."""
        with self.as_owner():
            if path.parent != self.path:
                path.parent.mkdir(0o750, exist_ok=True)
            with output_with_mode(path) as stream:
                yield stream

    def as_owner_for(self, name: str) -> AbstractContextManager[None]:
        """For a file that may lie in this directory or elsewhere."""
        return self.as_owner() if Path(name).absolute().is_relative_to(self.path.absolute()) else nullcontext()

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Be its only daemon."""
        self.create()
        with self.locked() as is_ours:
            if not is_ours:
                raise UserError(f"another ids-daemon uses {self.path}; stop it, or give this one its own --state-dir")
            try:
                with self.as_owner():
                    for draft in self.path.glob(f".{'[0-9a-f]' * 16}.part"):  # Left by a kill.
                        draft.unlink()
                    with whole_output(self.pid_file) as stream:
                        stream.write(b"%d\n" % os.getpid())
            except (OSError, UserError):
                log.warning("cannot write in %s; check its permissions and the free space", self.path)
            try:
                yield
            finally:
                with suppress(OSError):
                    self.pid_file.unlink()

    def running_pid(self) -> int | None:
        """The daemon that has this directory. A pid file that a killed one left is not believed.

        The lock is shared, so that two who ask at once do not take each other for the daemon.
        """
        with suppress(OSError, ValueError), self.locked(retries=0, kind=fcntl.LOCK_SH) as is_ours:
            return None if is_ours else int(self.pid_file.read_text())
        return None

    @contextmanager
    def locked(self, retries: int = _LOCK_RETRIES, kind: int = fcntl.LOCK_EX) -> Iterator[bool]:
        """Try to hold the lock that a daemon of any release holds while it runs, and yield whether that worked.

        The lock is on the directory itself, so it can be taken even if that is read-only.
        """
        descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            while not (is_ours := _try_lock(descriptor, kind)) and retries:
                time.sleep(0.1)
                retries -= 1
            yield is_ours
        finally:
            os.close(descriptor)


def file_fault(path: Path, error: Exception) -> str:
    """Why a file of the state directory could not be read or decoded."""
    return f"{path} cannot be read ({error.strerror})" if isinstance(error, OSError) else f"{path} is damaged ({error})"


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
