"""Record servers at work and attacks on their logins: `sudo python models/lab/record_servers.py [NAME...]`.

Needs what record.py needs, and Debian's arp-scan, dovecot-imapd, dovecot-pop3d, freerdp2-x11, haproxy, mariadb-server,
postfix, postgresql, prometheus, redis-server, rsync, samba, smbclient, unbound, xrdp and xvfb.
"""

import lzma
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hosts import CLIENT, capture, linked_hosts, server_files, shell
from server_runs import CLIENT_UIDS, FIRST_CLIENT, MOST_CLIENTS, SERVER_RUNS, ServerRun
from services import PRIVATE_FILES

RECORDINGS = Path(__file__).with_name("servers")
_AT_ONCE = 20
_SNAP_LENGTH = 128  # Enough for a status line after the headers.


def file_name(run: ServerRun) -> str:
    return f"{run.label}-{run.name}.pcap.xz"


def _start(script: str, namespace: str, home: Path, log: Path) -> subprocess.Popen[bytes]:
    command = [
        "ip",
        "netns",
        "exec",
        namespace,
        "unshare",
        "--ipc",
        "sh",
        "-c",
        f"set -e{PRIVATE_FILES}set +e\n{script}",
    ]
    environment = {"PATH": "/usr/sbin:/usr/bin"}
    with log.open("wb") as output:
        return subprocess.Popen(
            command, cwd=home, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )


def _start_service(run: ServerRun, server: str, home: Path) -> None:
    log = home / f"{run.name}.server.log"
    if _start(f"set -e\n{run.service}", server, home, log).wait(timeout=180):
        raise RuntimeError(f"the server of {run.name} did not start:\n{log.read_text()}")
    if run.port:
        shell(f"for n in $(seq 100); do ss -Hlntu sport {run.port} | grep -q . && exit; sleep 1; done; false", server)


def _route_by_user(hosts: range, client: str) -> None:
    """Give each client account its own source address, since few programs have an option for one."""
    for host in hosts:
        uid = CLIENT_UIDS + host
        route = f"ip route add 10.77.0.0/24 dev eth0 src 10.77.0.{host} table {uid}"
        shell(f"{route}; ip rule add uidrange {uid}-{uid} table {uid}", client)


def record(run: ServerRun, home: Path) -> None:
    raw, log = home / f"{run.name}.pcap", home / f"{run.name}.client.log"
    hosts = range(FIRST_CLIENT, FIRST_CLIENT + run.clients)
    addresses = [CLIENT, *(f"10.77.0.{host}" for host in hosts)]
    with linked_hosts(f"lab{os.getpid()}-{SERVER_RUNS.index(run)}", run.round_trip_ms, addresses) as (client, server):
        _route_by_user(hosts, client)
        _start_service(run, server, home)
        # An outage would stop a recorder on the server too.
        with capture(client if run.outages else server, raw, _SNAP_LENGTH):
            began, clients = time.monotonic(), _start(run.command, client, home, log)
            for outage in run.outages:
                time.sleep(max(0, began + outage.second - time.monotonic()))
                outage.begin(server)
            with suppress(subprocess.TimeoutExpired):
                clients.wait(began + run.seconds - time.monotonic())
    clients.wait()
    output = log.read_text(errors="replace")
    if run.outcome and (run.success in output) != (run.outcome == "succeeded"):
        raise RuntimeError(f"{run.name} did not end as its label says:\n{output[-2_000:]}")
    size = (RECORDINGS / file_name(run)).write_bytes(lzma.compress(raw.read_bytes()))
    print(file_name(run), size, file=sys.stderr)


def write_labels() -> None:
    lines = ["file\tclass\tkind\tattackers\tvictims\tsource\toutcome\toutages"]
    for run in SERVER_RUNS:
        if (RECORDINGS / file_name(run)).exists():
            endpoints = ("", "") if run.label == "benign" else (CLIENT, "*")
            kind = run.name.removesuffix(f"-{run.outcome}")
            outages = ",".join(f"{outage.name}@{outage.second}" for outage in run.outages)
            lines.append("\t".join([file_name(run), run.label, kind, *endpoints, "lab", run.outcome, outages]))
    (RECORDINGS / "labels.tsv").write_text("\n".join(lines) + "\n")


def _add_client_accounts(home: Path) -> None:
    with (home / "passwd").open("a") as accounts:
        for host in range(FIRST_CLIENT, FIRST_CLIENT + MOST_CLIENTS):
            accounts.write(f"client{host}:x:{CLIENT_UIDS + host}:7777::/run:/bin/sh\n")
    shell(f"install -m 644 {home}/user_key {home}/client_key")  # ssh checks the mode only of a user's own key.


def main(names: list[str]) -> None:
    chosen = [run for run in SERVER_RUNS if not names or f"{run.label}-{run.name}" in names]
    RECORDINGS.mkdir(exist_ok=True)
    with server_files() as home, ThreadPoolExecutor(_AT_ONCE) as pool:
        _add_client_accounts(home)
        recordings = [pool.submit(record, run, home) for run in chosen]
        errors = [error for recording in recordings if (error := recording.exception())]
    write_labels()
    if errors:
        sys.exit("\n".join(map(str, errors)))


if __name__ == "__main__":
    main(sys.argv[1:])
