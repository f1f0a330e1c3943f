import json
import shutil
import subprocess

from ids_daemon.output.settings import SyslogSettings
from ids_daemon.output.syslog import Syslog
from tests.rig import eventually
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
        assert (priority, json.loads(message)) == ("local5.warning", json.loads(alert.line()))
