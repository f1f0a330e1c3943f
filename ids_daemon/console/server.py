"""Starting the console."""

import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

from waitress.server import create_server

from ids_daemon.app.incidents import prepare_store
from ids_daemon.config import Config
from ids_daemon.console.access import Access
from ids_daemon.console.site import create_site
from ids_daemon.errors import UserError
from ids_daemon.store.ownership import output_with_mode
from ids_daemon.store.state import StateDirectory

log = logging.getLogger(__name__)

_SHORTEST_SECRET, _LARGEST_REQUEST = 20, 1 << 18


def serve(
    state: StateDirectory,
    config: Config,
    address: tuple[str, int],
    secret_file: Path | None,
    announce: Callable[[str], None],
) -> None:
    """Runs until it is interrupted. A secret from a file is left out of the link, which may then go to a log."""
    prepare_store(state)
    secret = _secret_in(secret_file) if secret_file else secrets.token_urlsafe(32)
    with _listen(*address) as listener:
        host, port = listener.getsockname()[:2]
        if not ip_address(host).is_loopback:
            log.warning("%s is not loopback, and plain HTTP shows the login to the network; see docs/console.md", host)
        access = Access(secret, port, frozenset({address[0], host}), config.console.url)
        site = create_site(state, config, access)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever a request has to wait.
        server = create_server(site, sockets=[listener], ident="", max_request_body_size=_LARGEST_REQUEST)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        shown = "localhost" if ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
        announce(f"http://{shown}:{port}/login" + ("" if secret_file else f"?secret={secret}"))
        server.run()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"cannot listen on {host} port {port}: {reason}; choose another with --listen") from error


def _secret_in(path: Path) -> str:
    """The file is made if it is missing."""
    if not path.exists():
        with output_with_mode(path, 0o600) as stream:
            stream.write(secrets.token_urlsafe(32).encode() + b"\n")
    if path.stat().st_mode & 0o007:
        raise UserError(f"every user can open {path}; run `chmod o= {path}`, or delete it to get a new secret")
    if len(secret := path.read_text(errors="replace").strip()) < _SHORTEST_SECRET:
        raise UserError(f"the secret in {path} has under {_SHORTEST_SECRET} characters; delete it to get a random one")
    return secret
