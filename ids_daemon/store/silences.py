"""Silences in the state directory. Each has its own file, so a damaged one costs no other and none needs a lock."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from ids_daemon.incidents.silence import Silence
from ids_daemon.store.state import StateDirectory, file_fault


class StoredSilences(NamedTuple):
    silences: list[Silence]
    """The oldest first."""
    unreadable: dict[str, str]
    """What is wrong, by the id that the file's name gives."""


def read_silences(state: StateDirectory) -> StoredSilences:
    silences, unreadable = [], {}
    for path in _files(state):
        try:
            silence = msgspec.json.decode(path.read_bytes(), type=Silence)
            silences.append(msgspec.structs.replace(silence, id=path.stem))
        except FileNotFoundError:  # It has just been removed.
            continue
        except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            unreadable[path.stem] = file_fault(path, error)
    return StoredSilences(sorted(silences, key=lambda silence: (silence.created, silence.id)), unreadable)


def silences_version(state: StateDirectory) -> list[tuple[str, int, int]]:
    """It changes whenever the silences do, and costs far less than reading them."""
    stamps = []
    for path in _files(state):
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        stamps.append((path.name, status.st_ino, status.st_ctime_ns))
    return stamps


def save_silence(state: StateDirectory, silence: Silence) -> None:
    with state.writing(state.silences / f"{silence.id}.json") as stream:
        stream.write(msgspec.json.encode(silence) + b"\n")


def delete_silence(state: StateDirectory, silence_id: str) -> bool:
    """Returns whether there was one."""
    found = [path for path in _files(state) if path.stem == silence_id]
    with state.as_owner():
        for path in found:
            path.unlink(missing_ok=True)
    return bool(found)


def _files(state: StateDirectory) -> list[Path]:
    """Only plain files, as opening a pipe would wait for ever."""
    return sorted(path for path in state.silences.glob("*.json") if path.is_file())
