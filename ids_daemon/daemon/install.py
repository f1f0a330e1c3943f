"""Installing the systemd service for this copy of the package, and removing it."""

import hashlib
import json
import logging
import os
import re
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

import ids_daemon
from ids_daemon.config import INSTALLED_CONFIG, host_and_port, load_config
from ids_daemon.errors import UserError
from ids_daemon.files import expanded, packaged
from ids_daemon.sources.interfaces import default_interface, require_interface
from ids_daemon.store.ownership import output_with_mode
from ids_daemon.store.state import SERVICE_LOGS, SERVICE_STATE

log = logging.getLogger(__name__)

NAME = "ids-daemon"
UNIT = Path("/etc/systemd/system/ids-daemon.service")
CONSOLE = "ids-daemon-console"
_CONSOLE_STATE = Path("/var/lib") / CONSOLE
_CACHE = Path("/var/cache/ids-daemon")
_HIDDEN_FROM_SERVICE = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_CHECKSUM_LINE = "# install-service renews this file at an upgrade, unless you have edited it. Its checksum: "
_CHECKSUM_OF_0_1 = "759eab334325f133"  # That release wrote no checksum line.
_INPUT_LINE = re.compile(r"^  (interfaces|netflow|follow): (.*)\n", re.MULTILINE)
_FIRST_FREE_PORT = 1_024


def install(
    interfaces: Sequence[str], netflow: str | None = None, follow: Sequence[str] = (), console: bool = False
) -> None:
    """A console that is installed is renewed with the daemon."""
    _require_systemd_and_root()
    for name in interfaces:
        require_interface(name)
    if netflow and host_and_port(netflow)[1] < _FIRST_FREE_PORT:
        raise UserError(f"the service has no privilege, so it cannot use {netflow}; choose a port from 1024 up")
    unit = unit_text(Path(sys.executable), _code_folders())
    config = _config_to_write(interfaces, netflow, [_visible_to_service(name) for name in follow])
    _run("systemd-sysusers", "--inline", f'u {NAME} - "Network intrusion detector" {SERVICE_STATE}')
    if config:
        INSTALLED_CONFIG.parent.mkdir(exist_ok=True)
        INSTALLED_CONFIG.parent.chmod(0o755)
        _write(INSTALLED_CONFIG, config, 0o640)  # It may come to hold the webhook's secrets.
    shutil.chown(INSTALLED_CONFIG, group=NAME)
    INSTALLED_CONFIG.chmod(INSTALLED_CONFIG.stat().st_mode | 0o040)
    _write(UNIT, without_capture(unit) if load_config(INSTALLED_CONFIG).takes_records else unit, 0o644)
    log.info("starting the service; its first start compiles the packet path, which can take a minute")
    _enable_and_start(NAME, "the service")
    log.info("the service is running; its config is %s, and its events go to %s", INSTALLED_CONFIG, SERVICE_LOGS)
    if console or _console_unit().exists():
        _install_console()


def _install_console() -> None:
    _write(_console_unit(), unit_text(Path(sys.executable), _code_folders(), CONSOLE), 0o644)
    _enable_and_start(CONSOLE, "the console")
    address = load_config(INSTALLED_CONFIG).console.address
    log.info("the console is at http://%s/; `sudo cat %s/secret` shows its secret", address, _CONSOLE_STATE)


def _enable_and_start(name: str, title: str) -> None:
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", name)
    try:
        _run("systemctl", "restart", name)
    except UserError as error:
        _run("systemctl", "disable", "--now", name)
        raise UserError(f"{title} did not start, and is disabled; `journalctl -u {name}` says why") from error


def _console_unit() -> Path:
    return UNIT.with_name(f"{CONSOLE}.service")


def uninstall() -> None:
    """Incidents, logs and an edited config stay, and so does the user who owns them."""
    _require_systemd_and_root()
    for name, unit in ((CONSOLE, _console_unit()), (NAME, UNIT)):
        if unit.exists():
            _run("systemctl", "disable", "--now", name)
            unit.unlink()
            _run("systemctl", "daemon-reload")
    for folder in (_CACHE, _CONSOLE_STATE):
        shutil.rmtree(folder, ignore_errors=True)
    if INSTALLED_CONFIG.exists() and not is_edited(INSTALLED_CONFIG):
        INSTALLED_CONFIG.unlink()
        if not any(INSTALLED_CONFIG.parent.iterdir()):
            INSTALLED_CONFIG.parent.rmdir()
    kept = [str(path) for path in (INSTALLED_CONFIG, SERVICE_STATE, SERVICE_LOGS) if path.exists()]
    log.info("the service is removed%s", f"; {', '.join(kept)} and the user {NAME} are kept" if kept else "")


def config_text(interfaces: Sequence[str], netflow: str | None = None, follow: Sequence[str] = ()) -> str:
    """At boot an interface may appear after the service starts, so it waits for them."""
    text = packaged("config/ids-daemon.yaml").read_text(encoding="utf-8")
    if netflow:
        text = text.replace("#netflow: null", f"netflow: {json.dumps(netflow)}")
    elif follow:
        text = text.replace("#follow: []", f"follow: {json.dumps(list(follow), ensure_ascii=False)}")
    else:
        text = text.replace("#wait_for_interfaces: false", "wait_for_interfaces: true")
        text = text.replace("#interfaces: []", f"interfaces: {json.dumps(list(interfaces), ensure_ascii=False)}")
    return f"{_CHECKSUM_LINE}{_checksum(text)}\n{text}"


def is_edited(path: Path) -> bool:
    return _unedited_input(path) is None


def _unedited_input(path: Path) -> tuple[list[str], str | None, list[str]] | None:
    """The arguments of `config_text` for a config that install-service wrote. None if anything else was changed."""
    text, expected = path.read_bytes().decode(errors="replace"), _CHECKSUM_OF_0_1
    if text.startswith(_CHECKSUM_LINE):
        expected, _, text = text.removeprefix(_CHECKSUM_LINE).partition("\n")
    if not (line := _INPUT_LINE.search(text)) or _checksum(text) != expected:
        return None
    try:
        if line[1] == "netflow":
            return [], msgspec.json.decode(line[2], type=str), []
        names = msgspec.json.decode(line[2], type=list[str])
        return ([], None, names) if line[1] == "follow" else (names, None, [])
    except msgspec.DecodeError:
        return None


def _checksum(text: str) -> str:
    return hashlib.sha256(_INPUT_LINE.sub("", text, count=1).encode()).hexdigest()[:16]


def unit_text(python: Path, code_folders: Sequence[Path], name: str = NAME) -> str:
    """The sandbox hides home and temporary folders, so code that lies there is mounted back in, read-only."""
    hidden = {path for path in code_folders if any(path.is_relative_to(place) for place in _HIDDEN_FROM_SERVICE)}
    outermost = sorted(path for path in hidden if not hidden.intersection(path.parents))
    lines = [f"BindReadOnlyPaths={_quoted(path)}" for path in outermost]
    if (user_site := Path(site.getusersitepackages())) in code_folders:
        lines.append(f"Environment={_quoted(f'PYTHONPATH={user_site}')}")
    template = packaged(f"systemd/{name}.service").read_text(encoding="utf-8")
    start = f"ExecStart={_quoted(python)} -m ids_daemon"
    return re.sub(r"(?m)^ExecStart=\S+(.*)", lambda found: "\n".join([start + found[1], *lines]), template)


def without_capture(unit: str) -> str:
    """An empty set of capabilities is none at all."""
    return unit.replace("=CAP_NET_RAW", "=").replace("=AF_PACKET ", "=")


def _visible_to_service(name: str) -> str:
    path = Path(os.path.normpath(expanded(name).absolute()))
    if hidden := [place for place in _HIDDEN_FROM_SERVICE if path.resolve().is_relative_to(place)]:
        raise UserError(f"the service cannot see into {hidden[0]}; have the logs written elsewhere, such as /var/log")
    return str(path)


def _config_to_write(interfaces: Sequence[str], netflow: str | None, follow: list[str]) -> str | None:
    """None if the installed config is edited, and so stays."""
    if not INSTALLED_CONFIG.exists():
        return config_text(interfaces or ([] if netflow or follow else [default_interface()]), netflow, follow)
    if current := _unedited_input(INSTALLED_CONFIG):
        return config_text(interfaces, netflow, follow) if interfaces or netflow or follow else config_text(*current)
    config, kept = load_config(INSTALLED_CONFIG), "%s is edited, so it is kept and %s is not applied; set %s there"
    if interfaces and config.capture.interfaces != list(interfaces):
        log.warning(kept, INSTALLED_CONFIG, "-i", "capture.interfaces")
    if netflow and config.records.netflow != netflow:
        log.warning(kept, INSTALLED_CONFIG, "--netflow", "records.netflow")
    if follow and config.records.follow != follow:
        log.warning(kept, INSTALLED_CONFIG, "--follow", "records.follow")
    return None


def _code_folders() -> list[Path]:
    """The environment, the interpreter that it links to, and the package, which an editable install keeps apart."""
    package, user_site = Path(ids_daemon.__file__).parent, Path(site.getusersitepackages())
    folders = [Path(sys.prefix), Path(sys.base_prefix), package.parent]
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        folders.append(link.parent)
    if site.ENABLE_USER_SITE and user_site.is_dir():
        folders.append(user_site)
    return [*folders, *(folder.resolve() for folder in folders)]


def _quoted(text: str | Path) -> str:
    if not str(text).isprintable() or set(str(text)) & set("\"'\\$:"):
        raise UserError(f"systemd cannot run code from {text}; install ids-daemon in a folder with a plainer name")
    return f'"{text}"'.replace("%", "%%")


def _require_systemd_and_root() -> None:
    if not Path("/run/systemd/system").is_dir():
        raise UserError("this host does not run systemd; start `ids-daemon run` from its own service manager")
    if os.geteuid():
        raise UserError(f"this needs root; run `sudo {sys.executable} -m ids_daemon {' '.join(sys.argv[1:])}`")


def _write(path: Path, text: str, mode: int) -> None:
    with output_with_mode(path, mode) as stream:
        stream.write(text.encode())


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}")
