"""The traffic sample on disk: one file for each period, for a week."""

import io
import logging
import os
import re
import zipfile
from pathlib import Path

import msgspec
import numpy as np

from ids_daemon.detect.incident import Incident
from ids_daemon.detect.parties import PARTIES
from ids_daemon.files import DAMAGED_STREAM, whole_output
from ids_daemon.output.traffic_sample import HOUR, Period
from ids_daemon.ownership import as_owner_of

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT_TIME = (7 * 24 + 1) * HOUR
_MOST_FILES = 600


class _DamagedError(Exception):
    pass


class _Facts(msgspec.Struct):
    format_version: int
    start: int
    end: int
    flows: int
    flagged_flows: int
    columns: list[str]
    incidents: list[Incident]


def save_period(folder: Path, period: Period) -> None:
    facts = _Facts(FORMAT_VERSION, **{name: getattr(period, name) for name in _Facts.__struct_fields__[1:]})
    arrays = {
        "values": period.values,
        "at_home": period.at_home,
        **{n: period.parties[n] for n in PARTIES.fields or ()},
    }
    with as_owner_of(folder.parent):
        folder.mkdir(0o750, exist_ok=True)
        with whole_output(folder / f"{period.start:020}-{period.end - period.start:012}.npz") as stream:
            os.fchmod(stream.fileno(), 0o640)
            np.savez_compressed(
                stream, allow_pickle=False, facts=np.frombuffer(msgspec.json.encode(facts), np.uint8), **arrays
            )
        _prune(folder)


def read_periods(folder: Path) -> list[Period]:
    periods = []
    for path in _files(folder):
        try:
            periods.append(_read(path))
        except FileNotFoundError:  # The daemon has just pruned it.
            continue
        except (_DamagedError, msgspec.DecodeError) as error:
            log.warning("%s is damaged (%s), so that part of the sample is left out", path, error)
    return periods


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.npz") if re.fullmatch(r"\d+-\d+", path.stem))


def _prune(folder: Path) -> None:
    """A week is counted in sampled time, so that neither downtime nor a wrong clock empties the folder."""
    covered = 0
    for number, path in enumerate(reversed(_files(folder))):
        if covered > _KEPT_TIME or number >= _MOST_FILES:
            path.unlink(missing_ok=True)
        covered += int(path.stem.partition("-")[2])
    for draft in folder.glob(".*.part"):
        draft.unlink(missing_ok=True)


def _read(path: Path) -> Period:
    arrays = _arrays(path.read_bytes(), ["facts", "values", "at_home", *(PARTIES.fields or ())])
    facts = msgspec.structs.asdict(msgspec.json.decode(arrays.pop("facts").tobytes(), type=_Facts))
    if (version := facts.pop("format_version")) != FORMAT_VERSION:
        raise _DamagedError(f"it has format {version}")
    values, at_home = arrays.pop("values").astype(np.float32), arrays.pop("at_home").astype(bool)
    parties = np.zeros(len(values), PARTIES)
    fits = values.shape == (len(parties), len(facts["columns"])) and at_home.shape == (len(parties), 2)
    if not fits or any(array.shape != parties[name].shape for name, array in arrays.items()):
        raise _DamagedError("its arrays do not fit together")
    for name, array in arrays.items():
        parties[name] = array
    return Period(**facts, values=values, parties=parties, at_home=at_home)


def _arrays(content: bytes, names: list[str]) -> dict[str, np.ndarray]:
    """Each passes its checksum before NumPy believes its header."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {name: np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False) for name in names}
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, *DAMAGED_STREAM) as error:
        raise _DamagedError(error) from error
