import shutil
import subprocess
import threading

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether

from ids_daemon.daemon.checkup import checkup
from ids_daemon.daemon.prepare import Options
from tests.rig import CLIENT, SERVER, Daemon, Receiver, eventually

LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
THERE, BACK = IP(src=CLIENT, dst=SERVER), IP(src=SERVER, dst=CLIENT)


def connection(port):
    client, server = LINK / THERE / TCP(sport=port, dport=80), LINK / BACK / TCP(sport=80, dport=port)
    frames = [side.copy() for side in (client, server, client, client, server)]
    for frame, flags in zip(frames, ("S", "SA", "A", "PA", "A"), strict=True):
        frame[TCP].flags = flags
    return frames


BOTH_WAYS = [frame for port in range(5_000, 5_020) for frame in connection(port)]
TRAFFIC = {
    "gave": BOTH_WAYS,
    "shows one direction": [frame for frame in BOTH_WAYS if frame[IP].src == CLIENT],
    "duplicates; mirror each packet once": [frame for frame in BOTH_WAYS for _ in range(2)],
    "100% broadcasts": [
        Ether(src=LINK.src, dst="ff:ff:ff:ff:ff:ff") / THERE / UDP(sport=port, dport=9) for port in range(5_000, 5_050)
    ],
}


def traffic_finding(pair, tmp_path, frames):
    def send():
        eventually(lambda: "promiscuity 1" in pair.server.show("eth0"), 600)
        pair.send_frames(frames)

    (sender := threading.Thread(target=send)).start()
    with pair.server.entered():
        results = list(checkup(Options(interfaces=("eth0",), state_dir=str(tmp_path)), seconds=2))
    sender.join()
    (traffic,) = (result for result in results if result.subject == "traffic")
    return traffic


@pytest.mark.parametrize("verdict", TRAFFIC)
def test_a_mirror_ports_faults_are_named(pair, tmp_path, verdict):
    traffic = traffic_finding(pair, tmp_path, [bytes(frame) for frame in TRAFFIC[verdict]])
    assert verdict in traffic.text
    assert traffic.level == ("ok" if verdict == "gave" else "warning")


def test_each_fault_is_reported_with_its_remedy(pair, tmp_path, cli):
    config = Daemon(
        pair.server,
        tmp_path,
        capture={"interfaces": ["eth0", "eth9"]},
        model="missing.model",
        eve={"file": str(tmp_path / "no/eve.json")},
        syslog={"address": "tcp://127.0.0.1:514"},
        webhook={"url": "http://127.0.0.1:8080/SECRET"},
    ).config_path
    with pair.server.entered():
        done = cli("check", "-c", config, status=1)
    errors = [line for line in done.stdout.splitlines() if line.startswith("error")]
    assert [line.split()[1] for line in errors] == ["interface", "eve", "syslog", "webhook", "model"]
    assert all("; " in line for line in errors) and "SECRET" not in done.stdout + done.stderr


def test_a_sound_setup_passes_and_is_not_touched(pair, tmp_path, cli):
    with pair.server.entered(), Receiver() as receiver:
        config = Daemon(pair.server, tmp_path, webhook={"url": receiver.url}).config_path
        lines = cli("check", "-c", config, "--seconds", 0).stdout.splitlines()
    assert len(lines) >= 8 and all(line.startswith("ok") for line in lines)
    assert not receiver.requests and not (tmp_path / "state").exists()


def test_an_offload_that_merges_packets_is_named(pair, tmp_path, need):
    need(shutil.which("ethtool"), "ethtool")
    with pair.server.entered():
        subprocess.run(["ethtool", "-K", "eth0", "gro", "on"], check=True)
        results = list(checkup(Options(interfaces=("eth0",), state_dir=str(tmp_path)), seconds=0))
    assert any("`ethtool -K eth0 gro off`" in result.text for result in results)


def test_an_unreadable_wrapper_is_named_by_check_the_log_and_a_metric(pair, tmp_path):
    frames = [bytes(LINK / THERE / UDP(sport=5_000, dport=9_999) / (b"\7" + bytes(frame))) for frame in BOTH_WAYS * 2]
    with Daemon(pair.server, tmp_path, capture={"filter": "udp"}) as daemon:
        pair.send_frames(frames)
        eventually(lambda: "cannot be read (UDP port 9999)" in daemon.log)
        assert daemon.metric("ids_unread_packets_total", wrapper="UDP port 9999") == len(frames)
        daemon.stop()
    assert "cannot be read (UDP port 9999)" in traffic_finding(pair, tmp_path, frames).text
