"""The traffic sample on disk: one file for each period, for a week."""

import logging
import os
import re
from pathlib import Path

import msgspec
import numpy as np

from ids_daemon.detect.incident import Incident
from ids_daemon.detect.parties import PARTIES
from ids_daemon.files import whole_output
from ids_daemon.output.traffic_sample import HOUR, Period

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_KEPT_TIME = (7 * 24 + 1) * HOUR
_MOST_FILES = 600


class _Facts(msgspec.Struct):
    format_version: int
    start: int
    end: int
    flows: int
    flagged_flows: int
    columns: list[str]
    incidents: list[Incident]


def save_period(folder: Path, period: Period) -> None:
    folder.mkdir(0o750, exist_ok=True)
    facts = _Facts(FORMAT_VERSION, **{name: getattr(period, name) for name in _Facts.__struct_fields__[1:]})
    arrays = {
        "values": period.values,
        "at_home": period.at_home,
        **{n: period.parties[n] for n in PARTIES.fields or ()},
    }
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
        except PermissionError:
            raise
        except Exception as error:  # zipfile and NumPy raise a dozen kinds between them.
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
    with path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
        facts = msgspec.structs.asdict(msgspec.json.decode(arrays["facts"].tobytes(), type=_Facts))
        if (version := facts.pop("format_version")) != FORMAT_VERSION:
            raise ValueError(f"it has format {version}")
        values, at_home = arrays["values"].astype(np.float32), arrays["at_home"].astype(bool)
        parties = np.zeros(len(values), PARTIES)
        for name in PARTIES.fields or ():
            parties[name] = arrays[name]
        if values.shape != (len(parties), len(facts["columns"])) or at_home.shape != (len(parties), 2):
            raise ValueError("its arrays do not fit together")
        return Period(**facts, values=values, parties=parties, at_home=at_home)
