"""Make this folder's fixtures with release 0.1 (commit d93fbec), from generated traffic.

    cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python THIS_FILE

It imports that release's modules, so it does not run on later code. `expected.json` is what the release itself found.
"""

import json
import lzma
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from ids_daemon.capture.file import CaptureFile
from ids_daemon.capture.heads import decoder_for
from ids_daemon.service.sensor import Sensor
from ids_daemon.training.scenarios import ordinary, write_pcap

from ids_daemon.config import load_config
from ids_daemon.engine import Engine
from ids_daemon.model.file import load_model, save_model
from tests import attacks
from tests.traffic import Packet, pcap

HERE, RELEASE = Path(__file__).resolve().parent, Path.cwd()
CONFIG = """\
capture:
  interfaces: [eth0]
  ring_mb: 32
detection:
  home_networks: [10.0.0.0/8, 192.168.0.0/16]
  sensitivity: {scan: high}
  allow:
    - {attacker: 10.0.0.5, class: scan, reason: weekly vulnerability scan, expires: 2099-01-01}
sensor_name: gate
state_dir: state
eve: {min_severity: low, rotate_mb: 8}
syslog: {address: /nonexistent/syslog, facility: local3, min_severity: medium}
webhook: {format: slack, timeout: 5}
metrics: {enabled: false}
store: {keep_days: 36500}
evidence: {packets: 20}
flows: {capacity: 50000, window_capacity: 50000, separate_vlans: true}
"""
LABELS = """\
file,class,attackers
office.pcap,benign
traffic/two-victims.pcap.xz,brute-force,10.0.0.66
traffic/crowd.pcap.xz,flood,10.0.3.0/24
traffic/renamed-scan.pcap.xz,scan,10.0.0.67
"""


def crowd(sources):
    ends = [{"src": sources[n % len(sources)], "dst": attacks.VICTIM, "sport": 1_024 + n} for n in range(3_000)]
    return [Packet(attacks.at(n / 3_000), "S", **end) for n, end in enumerate(ends)]


def readdressed(packets, old, new):
    return [replace(packet, **{"src" if packet.src == old else "dst": new}) for packet in packets]


def upload():
    """A host sends far more than any in the learned traffic."""
    ends = {"src": "192.168.1.77", "dst": "203.0.113.9", "sport": 40_000, "dport": 443}
    packets = attacks.conversation(">S <SA >A", **ends)
    for number in range(1, 2_500):
        packets.append(data := packets[1].reply(attacks.at(number / 100), "PA", 60_000))
        packets += [data.reply(data.time + 300, "A")] * (number % 50 == 0)
    return packets


TRAFFIC = {
    "two-victims": attacks.guessing() + readdressed(attacks.guessing(), attacks.VICTIM, "10.0.0.20"),
    "crowd": crowd([f"10.0.3.{2 * number + 1}" for number in range(40)]),
    "renamed-scan": attacks.scan(src="10.0.0.67"),
    "true-scan": attacks.scan(src="10.0.0.68", dst="10.0.0.11", flags="F", refused=False),
    "allowed-scan": attacks.scan(src="10.0.0.5", dst="10.0.0.12", flags="F", refused=False),
    "other-guessing": readdressed(attacks.guessing(), attacks.ATTACKER, "10.0.0.69"),
    "upload": upload(),
}


def run(line):
    command = [sys.executable, "-m", "ids_daemon", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(RELEASE)}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def write_captures():
    Path("traffic").mkdir()
    for name, packets in TRAFFIC.items():
        Path(f"traffic/{name}.pcap.xz").write_bytes(lzma.compress(pcap(attacks.in_order(packets), snap=80)))
    with Path("office.pcap").open("wb") as stream:
        write_pcap(stream, ordinary("desktop-browsing", 0, 60))
    Path("labels.csv").write_text(LABELS)


def watch(capture, killed=False):
    """One life of the daemon, with a file in place of its interface. Its syslog server is down."""
    config = load_config(Path("edited.yaml"))
    sensor = Sensor(config, Engine(load_model("default"), config.flows, config.detection), lambda _: "eth0")
    file = CaptureFile(capture)
    file.new_decoder = partial(decoder_for, config.evidence.kept_payload)
    for batch in file:
        sensor.process(batch)
    if killed:
        sensor.outputs.close()
        return
    sensor._report(sensor.engine.finish())
    sensor.finish()


def stored():
    return [json.loads(line) for line in run("incidents list --json -c edited.yaml").splitlines()]


def mark(attacker, said):
    (name,) = (event["ids"]["incident_id"] for event in stored() if event["src_ip"].startswith(attacker))
    run(f"incidents mark {name} {said} -c edited.yaml")
    return [name, said]


def found(model):
    results = {}
    for name in TRAFFIC:
        events = map(
            json.loads, run(f"replay traffic/{name}.pcap.xz -c edited.yaml --model {model} --eve -").splitlines()
        )
        results[name] = [
            f"{event['ids']['class']} {event['alert']['severity']} {event['src_ip']} > {event['dest_ip']}"
            for event in events
            if event["event_type"] == "alert"
        ]
    return {"identity": load_model(Path(model)).identity, "alerts": results}


def main():
    Path("edited.yaml").write_text(CONFIG)
    Path("state").mkdir()
    write_captures()
    small = (
        "--set trees=8 --set clusters=2 --set normal_clusters=8 --set depth=12 --set leaf_size=3 --set threshold=0.5"
    )
    run(f"train labels.csv --scenarios 1 {small} --name small --jobs 1 -o small.model")
    run("train labels.csv --scenarios 1 --method wkmc-ann --jobs 1 -o paper.model")
    for name in ("two-victims", "crowd", "renamed-scan", "true-scan"):
        watch(f"traffic/{name}.pcap.xz")
    verdicts = [mark("10.0.0.66", "false"), mark("10.0.3.", "false"), mark("10.0.0.68", "true")]
    verdicts.append(mark("10.0.0.67", "audit"))
    watch("office.pcap")

    # A site that was learned on `default` runs on the installed `default`, so its own base need not be that large one.
    run("learn -c edited.yaml -o on-default.model")
    save_model(
        load_model(Path("small.model")).with_site(load_model(Path("on-default.model")).parts.site), "first.model"
    )
    run("learn -c edited.yaml --model small.model -o site.model")
    for name in ("first.model", "site.model"):
        run(f"model promote --force {name} -c edited.yaml")
    watch("traffic/other-guessing.pcap.xz", killed=True)

    with closing(sqlite3.connect("state/incidents.db")) as db:
        undelivered = [
            name for (name,) in db.execute("SELECT id FROM undelivered WHERE sink = 'syslog' ORDER BY rowid")
        ]
    models = {"active": "state/active.model", "previous": "on-default.model", "paper": "paper.model"}
    expected = {"verdicts": verdicts, "undelivered": undelivered, "incidents": stored()}
    expected["models"] = {name: found(path) for name, path in models.items()}
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    example = re.search(r"```python\n(.*?)```", (RELEASE / "docs/python.md").read_text(), re.DOTALL)[1]
    Path("example.txt").write_text(example)
    for name in ("state", "traffic"):
        shutil.rmtree(HERE / name, ignore_errors=True)
        shutil.copytree(name, HERE / name, ignore=shutil.ignore_patterns("eve.json", "*-wal", "*-shm"))
    for name in ("edited.yaml", "paper.model", "expected.json", "example.txt"):
        shutil.copy(name, HERE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
