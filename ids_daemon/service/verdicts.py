"""The operator's verdicts, one file each. They outlive the incidents in the store."""

import os
from pathlib import Path

import msgspec

from ids_daemon.capture.records import ICMP, ICMP6
from ids_daemon.detect.incident import Incident
from ids_daemon.errors import UserError
from ids_daemon.files import whole_output
from ids_daemon.model.site import Verdict
from ids_daemon.service.state import StateDirectory


def verdict_on(incident: Incident, said: str) -> Verdict:
    """The verdict holds for the hosts and the port that the incident had, where it had few enough to name."""
    flow, listed = incident.flow, incident.sources <= len(incident.top_sources)
    return Verdict(
        incident_id=incident.incident_id,
        said=said,
        label=incident.renamed_from or incident.label,
        attackers=[source.ip for source in incident.top_sources] if listed else [],
        victim=flow.dest_ip if incident.victims == 1 else None,
        port=flow.dest_port if incident.ports == 1 and flow.protocol not in (ICMP, ICMP6) else None,
        latest_row=incident.latest_row,
        peak_row=incident.peak_row,
    )


def save_verdict(state: StateDirectory, verdict: Verdict) -> None:
    with state.as_owner():
        state.verdicts.mkdir(0o750, exist_ok=True)
        with whole_output(state.verdicts / Path(f"{verdict.incident_id}.json").name) as stream:
            os.fchmod(stream.fileno(), 0o640)
            stream.write(msgspec.json.encode(verdict) + b"\n")


def read_verdicts(state: StateDirectory) -> list[Verdict]:
    """The oldest first."""
    return [_read(path) for path in sorted(state.verdicts.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)]


def _read(path: Path) -> Verdict:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Verdict)
    except msgspec.MsgspecError as error:
        raise UserError(f"{path} is damaged ({error}); delete it and mark that incident again") from error
