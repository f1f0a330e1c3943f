"""The file in which the daemon keeps its place in the logs that it follows."""

import io

import msgspec
import numpy as np

from ids_daemon.decode.flow_records import FLOW_RECORD, Records
from ids_daemon.decode.names.events import NAME_EVENT, NO_NAMES, Names
from ids_daemon.sources.logs.positions import Positions
from ids_daemon.store.arrays import DamagedFileError, read_arrays
from ids_daemon.store.state import StateDirectory


def save_positions(state: StateDirectory, positions: Positions, pending: Records) -> None:
    """`pending` is what has been read up to these positions, but not yet processed. Both are saved, or neither."""
    content, encoded = io.BytesIO(), np.frombuffer(msgspec.json.encode(positions), np.uint8)
    np.savez(content, positions=encoded, flows=pending.flows, events=pending.names.events, text=pending.names.text)
    with state.writing(state.log_positions) as stream:
        stream.write(content.getbuffer())


def read_positions(state: StateDirectory) -> tuple[Positions, Records]:
    """Raises DamagedFileError."""
    if not state.log_positions.exists():
        return Positions(), Records()
    arrays = read_arrays(state.log_positions.read_bytes(), ("positions", "flows", "events", "text"))
    try:
        positions = msgspec.json.decode(arrays["positions"].tobytes(), type=Positions)
    except msgspec.DecodeError as error:
        raise DamagedFileError(error) from error
    names = Names(_by_name(arrays["events"], NAME_EVENT), arrays["text"], NO_NAMES.problems)
    return positions, Records(_by_name(arrays["flows"], FLOW_RECORD), names)


def _by_name(saved: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The version that saved them may have had other fields."""
    records = np.zeros(len(saved), dtype)
    for field in set(saved.dtype.names or ()) & set(dtype.names or ()):
        records[field] = saved[field]
    return records
