"""The HTTP server for /metrics and /healthz."""

import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any, cast

from prometheus_client import CollectorRegistry, generate_latest

from ids_daemon.config import host_and_port
from ids_daemon.errors import UserError, described
from ids_daemon.text import printable

log = logging.getLogger(__name__)

_MOST_CLIENTS = 32
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class MetricsServer(socketserver.ThreadingTCPServer):
    """Binds at once, so that a port in use is found early, but accepts connections only while `serving`."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CLIENTS
    registry: CollectorRegistry
    faults: Callable[[], list[str]]

    def __init__(self, address: str) -> None:
        host, port = host_and_port(address)
        self._address, self._free_slots = address, threading.Semaphore(_MOST_CLIENTS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler, bind_and_activate=False)
        with self._explained():
            self.server_bind()

    @contextmanager
    def serving(self, registry: CollectorRegistry, faults: Callable[[], list[str]]) -> Iterator[None]:
        self.registry, self.faults = registry, faults
        with self._explained():
            self.server_activate()
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Idle clients must not use up the descriptors that the sinks need."""
        return self._free_slots.acquire(blocking=False)

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except (RuntimeError, MemoryError):  # No thread began, so none will give the slot back.
            self._free_slots.release()
            raise

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:  # The client went away.
            pass
        finally:
            self._free_slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.warning("cannot answer a request for metrics: %s", described(cast(Exception, sys.exception())))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.server_close()
            remedy = "choose another with --metrics or metrics.address"
            raise UserError(f"cannot serve metrics on {self._address}: {error.strerror}; {remedy}") from error


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 5

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            status, body = 200, generate_latest(self.server.registry)
        elif path == "/healthz":
            faults = self.server.faults()
            status, body = 503 if faults else 200, printable("; ".join(faults) or "ok").encode() + b"\n"
        else:
            status, body = 404, b"try /metrics or /healthz\n"
        self.send_response(status)
        self.send_header("Content-Type", _TEXT_FORMAT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not worth a line each."""
