"""Test hosts in network namespaces with no route out, and a daemon to watch them. The scripts here use it too."""

import ctypes
import json
import os
import secrets
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120
"""Seconds. Only a failing test waits this long, or one that must compile on a busy machine."""
CLIENT, SERVER = "198.18.0.1", "198.18.1.1"
CLIENTS = [f"198.18.0.{number}" for number in range(1, 251)]
METRICS_PORT = 9477


def eventually(condition, seconds=PATIENCE):
    """The first true value of the condition."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Host:
    def __init__(self, role):
        self.namespace = f"ids-test-{secrets.token_hex(4)}-{role}"
        subprocess.run(["ip", "netns", "add", self.namespace], check=True)
        with self.entered():  # IPv6 would send packets of its own accord.
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run(["ip", "-n", self.namespace, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def show(self, link):
        return subprocess.check_output(["ip", "-n", self.namespace, "-details", "link", "show", link], text=True)

    def await_link(self, name):
        eventually(lambda: "state UP" in self.show(name))

    @contextmanager
    def entered(self):
        """Sockets, threads and processes that this thread creates meanwhile belong to the host."""
        with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", self.namespace).open() as away:
            _set_namespace(away)
            try:
                yield
            finally:
                _set_namespace(home)

    def socket(self, *arguments):
        with self.entered():
            return socket.socket(*arguments)

    def remove(self):
        subprocess.run(["ip", "netns", "delete", self.namespace], check=True)


def _set_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")


class Pair:
    """A client and a server, joined by a veth pair that both call eth0."""

    def __init__(self):
        self.client, self.server = Host("client"), Host("server")
        self.plug()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.remove()
        self.server.remove()

    def cable(self, name):
        self.client.ip(f"link add {name} type veth peer name {name} netns {self.server.namespace}")
        for host in (self.client, self.server):
            host.ip(f"link set {name} up")
        for host in (self.client, self.server):
            host.await_link(name)

    def plug(self):
        self.cable("eth0")
        self.client.ip(*(f"address add {address}/23 dev eth0" for address in CLIENTS))
        self.server.ip(f"address add {SERVER}/23 dev eth0")

    def scan(self, source=CLIENT, ports=300, target=SERVER):
        """A connect scan of the server."""
        with self.client.entered():
            for port in range(1, ports + 1):
                with socket.socket() as probe:
                    probe.settimeout(2)
                    probe.bind((source, 0))
                    probe.connect_ex((target, port))

    def browse(self, server, pages=30):
        """Ordinary HTTP, to a Receiver on the server."""
        for _ in range(pages):
            assert fetch(self.client, server.server_address[1], "/", SERVER)[0] == 200
            time.sleep(0.05)

    def web_server(self):
        with self.server.entered():
            return Receiver((SERVER, 80))

    def send_frames(self, frames, interface="eth0"):
        with self.client.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
            wire.bind((interface, 0))
            for frame in frames:
                wire.send(bytes(frame))


class Receiver(ThreadingHTTPServer):
    """A web server that notes what it is sent. `answers` lists the status and headers of its first answers."""

    daemon_threads = True

    def __init__(self, address=("127.0.0.1", 0)):
        super().__init__(address, _Handler)
        self.url = "http://{}:{}".format(*self.server_address)
        self.answers, self.requests, self.accepted = [], [], []
        self.unblocked = threading.Event()
        self.unblocked.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_bind(self):
        """Without the name lookup that its base class makes."""
        socketserver.TCPServer.server_bind(self)

    def __exit__(self, *_):
        self.unblocked.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, {}, b"<p>An ordinary page.</p>\n" * 200)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((time.monotonic(), self.path, self.headers))
        self.server.unblocked.wait(PATIENCE)
        status, headers = self.server.answers.pop(0) if self.server.answers else (200, {})
        if status == 200:
            self.server.accepted.append(body)
        self._answer(status, headers, b"")

    def _answer(self, status, headers, body):
        with suppress(OSError):
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def fetch(host, port, path, address="127.0.0.1"):
    """The status and body, or None if nothing answers."""
    connection = HTTPConnection(address, port, timeout=PATIENCE)
    try:
        with host.entered():
            connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except OSError:
        return None
    finally:
        connection.close()


def metric_value(exposition, name, **labels):
    """The sum of the matching series, of which there must be one at least."""
    samples = (sample for family in text_string_to_metric_families(exposition) for sample in family.samples)
    values = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    assert values, f"no series {name} {labels}"
    return sum(values)


def read_events(path, event_type=None):
    """The whole lines of a file that may be being written."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event_type in (None, event["event_type"])]


class Daemon:
    """`ids-daemon run` on a test host."""

    program = ("-m", "ids_daemon")

    def __init__(self, host, folder, **config):
        self.host, self.state, self.process = host, folder / "state", None
        self.config_path, self._log = folder / "config.yaml", folder / "daemon.log"
        self.eve = Path(config.get("eve", {}).get("file", self.state / "eve.json"))
        self._config = {
            "capture": {"interfaces": ["eth0"], "ring_mb": 32},
            "detection": {"home_networks": ["198.18.0.0/23"]},
            "state_dir": str(self.state),
        }
        self.configure(**config)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()

    def configure(self, **changes):
        for key, value in changes.items():
            self._config[key] = self._config.get(key, {}) | value if isinstance(value, dict) else value
        self.config_path.write_text(yaml.safe_dump(self._config))

    def launch(self, *arguments, **options):
        command = [sys.executable, *self.program, "run", "-c", self.config_path, *arguments]
        with self.host.entered(), self._log.open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, **options)

    def start(self, *arguments, **options):
        self.launch(*arguments, **options)
        eventually(lambda: self.process.poll() is not None or self.get("/healthz"), 5 * PATIENCE)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log
        assert "Traceback" not in self.log

    def reload(self):
        """Returns whether it was applied."""
        before, applied = self.metric("ids_reloads_total"), self.metric("ids_reloads_total", result="applied")
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: self.metric("ids_reloads_total") > before)
        return self.metric("ids_reloads_total", result="applied") > applied

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        return fetch(self.host, METRICS_PORT, path)

    def metric(self, name, **labels):
        return metric_value(self.get("/metrics")[1], name, **labels)

    def alert_for(self, source):
        return eventually(lambda: [event for event in self.events("alert") if event["src_ip"] == source])[0]

    def events(self, event_type=None):
        return read_events(self.eve, event_type)
