"""The traffic sample on disk: a file for each period of the latest week."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from ids_daemon.decode.records import SECOND
from ids_daemon.features.endpoints import ENDPOINTS
from ids_daemon.incidents.incident import Incident
from ids_daemon.store.arrays import DamagedFileError, read_arrays
from ids_daemon.store.ownership import as_owner_of, output_with_mode

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
HOUR = 3_600 * SECOND
_KEPT_TIME = (7 * 24 + 1) * HOUR
_MOST_FILES = 600


class Period(NamedTuple):
    start: int
    end: int
    flows: int
    flagged_flows: int
    """How many the model flagged. They are not among the rows."""
    columns: list[str]
    values: np.ndarray
    endpoints: np.ndarray
    at_home: np.ndarray
    incidents: list[Incident]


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
        **{n: period.endpoints[n] for n in ENDPOINTS.fields or ()},
    }
    with as_owner_of(folder.parent):
        folder.mkdir(0o750, exist_ok=True)
        with output_with_mode(folder / f"{period.start:020}-{period.end - period.start:012}.npz") as stream:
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
        except (DamagedFileError, msgspec.DecodeError) as error:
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
    arrays = read_arrays(path.read_bytes(), ["facts", "values", "at_home", *(ENDPOINTS.fields or ())])
    facts = msgspec.structs.asdict(msgspec.json.decode(arrays.pop("facts").tobytes(), type=_Facts))
    if (version := facts.pop("format_version")) != FORMAT_VERSION:
        raise DamagedFileError(f"it has format {version}")
    values, at_home = arrays.pop("values").astype(np.float32), arrays.pop("at_home").astype(bool)
    endpoints = np.zeros(len(values), ENDPOINTS)
    fits = values.shape == (len(endpoints), len(facts["columns"])) and at_home.shape == (len(endpoints), 2)
    if not fits or any(array.shape != endpoints[name].shape for name, array in arrays.items()):
        raise DamagedFileError("its arrays do not fit together")
    for name, array in arrays.items():
        endpoints[name] = array
    return Period(**facts, values=values, endpoints=endpoints, at_home=at_home)
