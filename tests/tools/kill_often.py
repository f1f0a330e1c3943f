"""Kill a busy daemon at random moments, and check that nothing it wrote is torn or lost. Needs root.

    python -m tests.tools.kill_often [--kills 100] [--seed 0]

One test host scans the other from a new address of its own each time, so that alerts, evidence, flow events and
rotation are under way at the kill. One kill in five comes during the start.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from ipaddress import ip_address
from pathlib import Path

from ids_daemon.sources.file import CaptureFile
from ids_daemon.store.incidents import IncidentStore, Query
from tests.rig import Daemon, Pair, Receiver, eventually

SCANS_PER_LIFE = 40


class Written:
    """The alerts in the EVE file and its rotated parts."""

    def __init__(self, eve):
        self._eve, self._rotated, self.lines = eve, {}, 0

    def alerts(self):
        for path in self._eve.parent.glob("eve.json.old-*"):
            if path not in self._rotated:
                self._rotated[path] = self._read(path)
        files = [*self._rotated.values(), self._read(self._eve)]
        self.lines = sum(lines for lines, _ in files)
        return sum((alerts for _, alerts in files), Counter())

    def _read(self, path):
        events = [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        return len(events), Counter(event["ids"]["incident_id"] for event in events if event["event_type"] == "alert")


def stored(state):
    with IncidentStore(state) as store:
        store.database.verify()
        return {notice.incident.incident_id for notice in store.find(Query())}


def live_and_die(daemon, pair, sources, rng, start_seconds):
    if rng.random() < 0.2:
        daemon.launch()
        time.sleep(rng.uniform(0.7, 1.1) * start_seconds)
    else:
        daemon.start()
        death = time.monotonic() + rng.uniform(1, 2.2)
        for source in sources:
            if time.monotonic() < death:
                pair.scan(source, ports=100)
                time.sleep(0.05)
    daemon.__exit__()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, choices=range(1, 1_001), metavar="N", default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder, Pair() as pair:
        with pair.server.entered():
            receiver = Receiver()
        pair.server.ip("route add 198.19.0.0/16 via 198.18.0.1")
        config = {
            # So many scanners at once would otherwise be one flood.
            "detection": {"home_networks": ["198.18.0.0/15"], "sensitivity": {"flood": "off"}},
            "eve": {"flows": True, "rotate_mb": 0.5, "budget_mb": 10_000},
            "flows": {"closed_timeout": 0.25},
            "webhook": {"url": receiver.url},
        }
        daemon = Daemon(pair.server, Path(folder), **config)
        written, known = Written(daemon.eve), Counter()
        with receiver, daemon:
            daemon.stop()
            began = time.monotonic()
            daemon.start()
            start_seconds = time.monotonic() - began
            daemon.stop()
            for kill in range(options.kills):
                sources = [str(ip_address("198.19.0.1") + kill * SCANS_PER_LIFE + n) for n in range(SCANS_PER_LIFE)]
                pair.client.ip(*(f"address add {source}/32 dev eth0" for source in sources))
                live_and_die(daemon, pair, sources, rng, start_seconds)
                earlier, known = known, written.alerts()
                assert not earlier - known, "an alert has left the EVE file"
                assert known.keys() <= stored(daemon.state), "an alert in the EVE file is not in the store"
            daemon.start()
            eventually(lambda: not daemon.metric("ids_sink_waiting"))
            daemon.stop()
        alerts, posted = written.alerts(), Counter(body["ids"]["incident_id"] for body in receiver.accepted)
        assert alerts and alerts.keys() == posted.keys() == stored(daemon.state), "the sinks and the store differ"
        for path in (pcaps := list(daemon.state.glob("evidence/*"))):
            capture = CaptureFile(str(path))
            assert list(capture) and not (capture.cut_off or capture.damage), f"{path} is torn"
        print(f"{options.kills} kills: {written.lines:,} EVE lines parse, and {len(pcaps):,} pcaps are whole")
        print(f"{len(alerts):,} alerts are each in the store, the EVE file and the webhook's server")
        print(
            f"repeated after a kill: {alerts.total() - len(alerts)} in the file, {posted.total() - len(posted)} posts"
        )


if __name__ == "__main__":
    main()
