"""Record real programs between closed test hosts: `sudo python models/lab/record.py [NAME...]`.

Needs Debian's apache2-utils, curl, dnsmasq-base, dnsutils, ethtool, git, hping3, hydra, iproute2, iputils-ping, medusa,
nftables, nginx-light, nmap, openssh-server, slowhttptest, sshpass, tcpdump and vsftpd.
"""

import lzma
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hosts import CLIENT, CLIENT6, capture, server_files, signal_processes, test_hosts
from runs import RUNS, Run

RECORDINGS = Path(__file__).with_name("recordings")
_AT_ONCE = 10


def file_name(run: Run) -> str:
    return f"{run.label}-{run.name}.pcap.xz"


def record(run: Run, home: Path) -> None:
    with test_hosts(f"lab{os.getpid()}-{RUNS.index(run)}", home, run.round_trip_ms, run.firewall) as (client, server):
        raw = home / f"{RUNS.index(run)}.pcap"
        # 54 bytes hold the headers over IPv4. IPv6 needs 74, and an ICMP error's quote 70.
        with capture(server, raw, snap_length=74):
            command = ["ip", "netns", "exec", client, "timeout", "-k", "2", str(run.seconds), "sh", "-c", run.command]
            quiet = subprocess.DEVNULL
            subprocess.run(command, cwd=home, stdin=quiet, stdout=quiet, stderr=quiet, check=False)
            signal_processes(client)
    (RECORDINGS / file_name(run)).write_bytes(lzma.compress(raw.read_bytes()))
    print(file_name(run), raw.stat().st_size, file=sys.stderr)


def write_labels() -> None:
    lines = ["file\tclass\tkind\tattackers\tvictims\tsource"]
    for run in RUNS:
        endpoints = ("", "") if run.label == "benign" else (f"{CLIENT},{CLIENT6}", "*")
        lines.append("\t".join([file_name(run), run.label, run.name, *endpoints, "lab"]))
    (RECORDINGS / "labels.tsv").write_text("\n".join(lines) + "\n")


def main(names: list[str]) -> None:
    chosen = [run for run in RUNS if not names or f"{run.label}-{run.name}" in names]
    with server_files() as home, ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(lambda run: record(run, home), sorted(chosen, key=lambda run: -run.seconds)))
    write_labels()


if __name__ == "__main__":
    main(sys.argv[1:])
