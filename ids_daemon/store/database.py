"""Opening `incidents.db`: who may upgrade it, its transactions, and its errors in the user's terms."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import msgspec

from ids_daemon.errors import UserError
from ids_daemon.store.migrations import MIGRATIONS, format_of, migrate
from ids_daemon.store.ownership import as_owner_of
from ids_daemon.store.state import STORE_NAME, StateDirectory


class StoreError(UserError):
    pass


class DamagedStoreError(StoreError):
    pass


class Database:
    """Statements always run against the latest format.

    A writer upgrades an older store in place, but not under a running daemon, which would be of an older release.
    A reader changes nothing: before its first statement it upgrades a private copy.
    """

    def __init__(self, folder: Path, writable: bool = False, as_daemon: bool = False) -> None:
        """`as_daemon` says that this process already holds the state directory's lock."""
        self.folder, self.path = folder, folder / STORE_NAME
        # A reader needs no change of user: SQLite gives the log that root creates to the owner of the store.
        with self._explained(), as_owner_of(folder) if writable else nullcontext():
            self._db = self._connect_to_write() if writable else self._connect_to_read()
            try:
                self.format = self._known_format()
                if writable:
                    self._prepare_to_write(as_daemon)
            except BaseException:
                self._db.close()
                raise

    def close(self) -> None:
        self._db.close()

    @property
    def is_outdated(self) -> bool:
        return self.format < len(MIGRATIONS)

    def rows(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._explained():
            if self.is_outdated:
                self._upgrade_private_copy()
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Files that root writes inside it belong to the folder's owner."""
        with self._explained(), as_owner_of(self.folder), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    def verify(self) -> None:
        """Read every page, and raise if one is damaged."""
        if self.rows("PRAGMA quick_check(1)") != [("ok",)]:
            raise DamagedStoreError(f"{self.path} is damaged; stop the daemon and move it away")

    def _connect_to_write(self) -> sqlite3.Connection:
        if not self.path.exists():  # SQLite would make it readable by all.
            self.path.touch(0o640)
        return sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)

    def _connect_to_read(self) -> sqlite3.Connection:
        try:
            self.path.stat()
        except FileNotFoundError:
            remedy = "start the daemon, or name its state directory with --state-dir"
            raise StoreError(f"there is no incident store in {self.folder}; {remedy}") from None
        # With no writer there is no log, and a reader who may not create one must be told not to look for it.
        frozen = not os.access(self.folder, os.W_OK) and not Path(f"{self.path}-wal").exists()
        return sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro&immutable={int(frozen)}", uri=True)

    def _known_format(self) -> int:
        found, latest = format_of(self._db), len(MIGRATIONS)
        if not 0 <= found <= latest:
            raise StoreError(f"{self.path} has format {found}, not {latest}; upgrade ids-daemon or move it")
        return found

    def _prepare_to_write(self, as_daemon: bool) -> None:
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304;")
        if self.is_outdated:
            with self._without_daemon() if self.format and not as_daemon else nullcontext():
                migrate(self._db)
            self.format = self._known_format()
        self._db.execute("PRAGMA foreign_keys = ON")  # Only now, as a migration that rebuilds a table needs them off.

    def _upgrade_private_copy(self) -> None:
        copy = sqlite3.connect("", isolation_level=None)  # A temporary file that only this process sees.
        with closing(self._db) as original:
            self._db = copy
            original.backup(copy)
        migrate(copy)
        self.format = self._known_format()

    @contextmanager
    def _without_daemon(self) -> Iterator[None]:
        with StateDirectory(self.folder).locked() as is_ours:
            if not is_ours:
                remedy = "restart the daemon, which upgrades it"
                raise StoreError(f"{self.path} has format {self.format} and a daemon is using it; {remedy}")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):  # The other kinds are our faults.
                raise
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                remedy = "the daemon sets it aside and starts a new one; `sqlite3 .recover` may rescue it"
                raise DamagedStoreError(f"{self.path} is damaged ({error}); {remedy}") from error
            raise StoreError(f"cannot use {self.path}: {error}; check its permissions and the free space") from error
        except OSError as error:
            remedy = "check the free space, and that you are root or in the group that owns it"
            raise StoreError(f"cannot use {self.path}: {error.strerror}; {remedy}") from error


def json_list(texts: Iterable[str]) -> str:
    """Any number of texts as one parameter, for `json_each`."""
    return msgspec.json.encode(list(texts)).decode()


def upgrade_store(folder: Path) -> None:
    """For the daemon's start, so that nothing after it needs a private copy. Its writer reports any failure."""
    with suppress(StoreError, OSError):
        if StateDirectory(folder).has_store:
            Database(folder, writable=True, as_daemon=True).close()


def set_aside(folder: Path) -> Path:
    """Move a damaged store out of the way, with its evidence. An earlier damaged one is replaced.

    The verdicts' files stay, and the next store takes them in.
    """
    keep = folder / "damaged"
    with as_owner_of(folder):
        shutil.rmtree(keep, ignore_errors=True)
        keep.mkdir(0o750)
        for path in (*folder.glob(f"{STORE_NAME}*"), *folder.glob("evidence")):
            path.rename(keep / path.name)
    return keep
