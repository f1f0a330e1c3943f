"""Replay a simulated week, and check that memory, descriptors and disk stay flat.

    python -m tests.tools.simulated_week [--flows 50000000]

Each day is a public server's, with its scanners and a flood, among name lookups from clients that change every hour.
New devices take leases all the time, and look up and visit names that never come again.
The packets go through pipes to two processes: `replay --state-dir`, and the daemon's own path with its sinks, which
opens a new source for every ten minutes. The budgets are small, so that they are reached in the first days.
The traffic sample is meant to grow for a week, so it is shown apart. A replay deletes no incident, so only the daemon's
disk must stay flat.
"""

import argparse
import io
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from ids_daemon.simulation import Scenario, merge, public_server_day, shifted, write_pcap
from ids_daemon.simulation.packets import PACKET, UDP, host
from ids_daemon.simulation.pcap import EPOCH
from ids_daemon.store.state import StateDirectory
from tests import traffic
from tests.inventory.network import lease, look_up, visit

DAY, PIECE, DAYS = 86_400, 600, 7
FILE_HEADER = 24
CONFIG = """{eve: {rotate_mb: 0.1, budget_mb: 0.5}, store: {max_incidents: 200}, evidence: {budget_mb: 1},
inventory: {host_capacity: 10000, destination_capacity: 20000}}"""
DEVICES_PER_PIECE = 100
SETTLED_DAY, ALLOWED_GROWTH = 3, 1.05
DAEMON_PATH = """
import io, json, struct, sys
from pathlib import Path
from ids_daemon.sources.file import CaptureFile
from ids_daemon.decode.decoder import Decoder
from ids_daemon.daemon.inventory_keeper import InventoryKeeper
from ids_daemon.daemon.prepare import Options, prepare_engine
from ids_daemon.daemon.sensor import Sensor
from ids_daemon.store.state import StateDirectory

config = Options(Path("config.yaml"), ("lo",), state_dir="daemon").config()
sensor = Sensor(config, prepare_engine(config), str)
keeper = InventoryKeeper(StateDirectory.of(config))
while size := sys.stdin.buffer.read(8):
    content = io.BytesIO(sys.stdin.buffer.read(*struct.unpack("Q", size)))
    piece = CaptureFile("-", Decoder(kept_payload=0), io.BufferedReader(content))
    for batch in piece:
        sensor.process(batch)
    keeper.save(sensor.engine.inventory, config, piece.last_time / 1e6)
sensor.finish()
keeper.close(sensor.engine.inventory, config, piece.last_time / 1e6)
assert sensor.engine.inventory.evictions["devices"] and sensor.engine.inventory.evictions["destinations"]
print(json.dumps({"flows": sensor.engine.meter.counters()["flows"], "incidents": sensor.by_class.total()}))
"""


def lookups(rng, start, count):
    asked = np.zeros(count, PACKET)
    asked["time"] = start + np.sort(rng.random(count)) * (PIECE - 1)
    asked["src"] = host("10.1.0.0") + start // 3_600 * 4_096 + rng.integers(4_096, size=count)
    asked["dst"] = host("10.0.1.0") + asked["src"] % 200
    asked["src_port"], asked["dst_port"] = 1_024 + rng.permutation(count) % 64_000, 53
    asked["protocol"], asked["payload"] = UDP, rng.integers(30, 60, count)
    answered = asked.copy()
    for one, other in (("src", "dst"), ("src_port", "dst_port")):
        answered[one], answered[other] = asked[other], asked[one]
    answered["time"] += 0.002
    answered["payload"] += 60
    return merge(Scenario("asked", asked), Scenario("answered", answered))


def newcomers(rng, end):
    """As the records of a pcap file, all at the given second."""
    frames = []
    for _ in range(DEVICES_PER_PIECE):
        address, server = (f"{first}.{'.'.join(map(str, rng.bytes(2)))}" for first in ("172.16", "198.18"))
        name, mac = rng.bytes(8).hex(), "06:" + rng.bytes(5).hex(":")
        frames += lease(name, address, mac) + look_up(f"{name}.example", server, address)
        frames += visit(f"www.{name}.example", address, server)
    time = (EPOCH + end) * 1_000_000 - traffic.EPOCH
    return traffic.pcap([(time, frame) for frame in frames])[FILE_HEADER:]


def pieces(day, flows):
    """The day as pcap files."""
    rng, server = np.random.default_rng(day), shifted(public_server_day(day), day * DAY).packets
    for start in range(day * DAY, (day + 1) * DAY, PIECE):
        first, end = np.searchsorted(server["time"], [start, start + PIECE])
        piece = merge(Scenario("server", server[first:end]), lookups(rng, start, flows * PIECE // DAY))
        write_pcap(content := io.BytesIO(), piece, snap_length=74)
        yield content.getvalue() + newcomers(rng, start + PIECE)


def usage(process, folder):
    def size(top):
        return sum(path.stat().st_blocks * 512 for path in top.rglob("*") if path.exists())

    sample = size(StateDirectory(folder).sample)
    watched = psutil.Process(process.pid)
    return {
        "memory": watched.memory_info().rss,
        "descriptors": watched.num_fds(),
        "disk": size(folder) - sample,
        "sample": sample,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flows", type=int, default=50_000_000)
    flows = parser.parse_args().flows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(CONFIG)
        (folder / "daemon").mkdir()
        replay = ["-m", "ids_daemon", "replay", "-", "-c", "config.yaml", "--state-dir", "replay", "--summary", "-"]
        readers = {
            role: subprocess.Popen(
                [sys.executable, *command], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            for role, command in (("replay", replay), ("daemon", ["-c", DAEMON_PATH]))
        }
        days, started = {role: [] for role in readers}, False
        for day in range(DAYS):
            for piece in pieces(day, flows // DAYS):
                readers["replay"].stdin.write(piece[FILE_HEADER if started else 0 :])
                readers["daemon"].stdin.write(struct.pack("Q", len(piece)) + piece)
                started = True
            for role, process in readers.items():
                days[role].append(now := usage(process, folder / role))
                memory, disk = now["memory"] / 2**20, now["disk"] / 2**20
                print(
                    f"day {day + 1} {role}: {memory:.1f} MiB, {now['descriptors']} descriptors, {disk:.2f} MiB kept, "
                    f"and a sample of {now['sample'] / 2**20:.1f} MiB"
                )
        for role, process in readers.items():
            seconds = sum(psutil.Process(process.pid).cpu_times()[:2])
            totals = json.loads(process.communicate()[0])
            print(f"{role}: {totals['flows']:,} flows, {totals['incidents']:,} incidents, {seconds:.0f} CPU seconds")
            assert process.returncode == 0 and totals["flows"] >= flows
            slacks = {"memory": 0, "descriptors": 2} | ({"disk": 1 << 19} if role == "daemon" else {})
            for measure, slack in slacks.items():
                settled, last = days[role][SETTLED_DAY - 1][measure], days[role][-1][measure]
                assert last <= ALLOWED_GROWTH * settled + slack, f"{role}: {measure} grew from {settled} to {last}"


if __name__ == "__main__":
    main()
