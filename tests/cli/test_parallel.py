import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Client

from ids_daemon.model.file import load_model
from ids_daemon.simulation import ATTACKS, attack_in_traffic, write_pcap
from tests.rig import eventually


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("archive"), ["file\tclass"]
    for kind in list(ATTACKS)[::3]:
        with (folder / f"{kind}.pcap").open("wb") as stream:
            write_pcap(stream, attack_in_traffic(kind, 1))
        rows.append(f"{kind}.pcap\t{ATTACKS[kind].label if len(rows) % 4 else 'benign'}")
    (folder / "cut.pcap").write_bytes((folder / "syn-scan.pcap").read_bytes()[:-5])
    (folder / "labels.tsv").write_text("\n".join(rows))
    return folder


def replay(cli, archive, *options, copies=1):
    names = sorted(path.name for path in archive.glob("*.pcap")) * copies
    done = cli("replay", *names, "--eve", "-", "--summary", "summary.json", *options, cwd=archive)
    assert done.stderr.count("cut.pcap is cut off") == copies
    return done.stdout, json.loads((archive / "summary.json").read_text())


def test_several_jobs_give_the_same_events_and_totals(cli, archive):
    events, summary = replay(cli, archive, "--jobs", 1)
    assert summary["incidents"] > 10
    assert replay(cli, archive, "--jobs", 3) == (events, summary)


def test_what_needs_one_job_says_so(cli, archive):
    assert "single job" in cli("replay", archive / "cut.pcap", "--jobs", 2, "--continuous", status=2).stderr


@pytest.fixture
def cluster(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    on_loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [[*dask, "scheduler", "--port", str(port), *on_loopback]]
    commands += [[*dask, "worker", address, "--nthreads", "1", "--no-nanny", *on_loopback]] * 2
    with ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)))
            stack.callback(processes[-1].kill)
        client = stack.enter_context(Client(address, timeout=60))
        client.wait_for_workers(2, 60)
        yield address, client, processes[1:]


def test_a_cluster_gives_the_same_results_even_if_a_worker_dies(cli, archive, cluster, tmp_path):
    address, client, workers = cluster
    training = ["train", "labels.tsv", "--scenarios", 0, "--set", "trees=6", "-o"]
    cli(*training, tmp_path / "here.model", cwd=archive)
    cli(*training, tmp_path / "there.model", "--scheduler", address, cwd=archive)
    assert load_model(tmp_path / "here.model").identity == load_model(tmp_path / "there.model").identity

    with ThreadPoolExecutor(1) as background:
        spread = background.submit(replay, cli, archive, "--scheduler", address, copies=8)
        eventually(lambda: all(client.processing().values()), 120)
        workers[0].kill()
        assert spread.result() == replay(cli, archive, "--jobs", 1, copies=8)
    assert len(client.nthreads()) == 1
