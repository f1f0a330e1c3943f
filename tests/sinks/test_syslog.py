import json
import shutil
import socket
import subprocess

from ids_daemon.config import SyslogSettings
from ids_daemon.sinks.eve import notice_line
from ids_daemon.sinks.syslog import Syslog
from tests.rig import CLIENT, PATIENCE, Daemon, eventually
from tests.samples import notice

RSYSLOG = """
module(load="imuxsock" SysSock.Use="off")
module(load="imudp")
module(load="imtcp")
input(type="imudp" address="127.0.0.1" port="514")
input(type="imtcp" address="127.0.0.1" port="514")
input(type="imuxsock" Socket="{folder}/log")
template(name="parts" type="string" string="%programname%|%syslogfacility-text%.%syslogseverity-text%|%msg%\\n")
action(type="omfile" file="{folder}/messages" template="parts")
"""


def test_rsyslog_receives_whole_alerts_by_every_transport(pair, need, tmp_path):
    need(shutil.which("rsyslogd"), "rsyslog")
    (tmp_path / "rsyslog.conf").write_text(RSYSLOG.format(folder=tmp_path))
    (messages := tmp_path / "messages").touch()
    alert = notice(severity=2, origin={"host": "two words\n<0>forged", "in_iface": "eth0"})

    def received():
        return [line.split("|", 2) for line in messages.read_text().split("\n")[:-1] if line.startswith("ids-daemon|")]

    with pair.server.entered():
        server = subprocess.Popen(["rsyslogd", "-n", "-f", tmp_path / "rsyslog.conf", "-i", tmp_path / "pid"])
        try:
            eventually(lambda: subprocess.check_output(["ss", "-Hlntu"]).count(b":514") == 2)
            eventually((tmp_path / "log").exists)
            for address in (f"{tmp_path}/log", "udp://127.0.0.1:514", "tcp://127.0.0.1:514"):
                Syslog(address, SyslogSettings(address=address, facility="local5")).send([alert])
            eventually(lambda: len(received()) == 3)
        finally:
            server.kill()
            server.wait()
    for _, priority, message in received():
        assert (priority, json.loads(message)) == ("local5.warning", json.loads(notice_line(alert)))


def test_a_closed_udp_port_fails_and_gets_the_alert_once_it_opens(pair, tmp_path):
    with Daemon(pair.server, tmp_path, syslog={"address": "udp://127.0.0.1:514"}) as daemon:
        pair.scan()
        alert = daemon.alert_for(CLIENT)
        eventually(lambda: daemon.metric("ids_sink_failing", sink="syslog"), 20)
        assert daemon.metric("ids_sink_delivered_total", sink="syslog") == 0
        with pair.server.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
            server.bind(("127.0.0.1", 514))
            server.settimeout(PATIENCE)
            assert json.loads(server.recv(65_536).partition(b" - ")[2]) == alert
            eventually(lambda: daemon.metric("ids_sink_delivered_total", sink="syslog") == 1)


def test_check_finds_a_closed_udp_port_on_another_host(pair, tmp_path, cli):
    config = Daemon(pair.server, tmp_path, syslog={"address": f"udp://{CLIENT}:514"}).config_path
    with pair.server.entered():
        assert "Connection refused" in cli("check", "-c", config, "--seconds", 0, status=1).stdout
        with pair.client.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
            server.bind((CLIENT, 514))
            cli("check", "-c", config, "--seconds", 0)
            assert server.recv(100) == b""


def test_a_local_stream_socket_gets_one_line(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as server:
        server.bind(address := str(tmp_path / "log"))
        server.listen()
        Syslog(address, SyslogSettings(address=address)).send([notice()])
        with server.accept()[0] as connection:
            assert connection.recv(65_536).partition(b"]: ")[2] == notice_line(notice())
