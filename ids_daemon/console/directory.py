"""The inventory's hosts, held in memory. A large one takes seconds to read, so a thread does that."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from ids_daemon.config import Config
from ids_daemon.errors import UserError, described
from ids_daemon.inventory.known_host import KnownHost
from ids_daemon.store.state import StateDirectory


class Hosts(NamedTuple):
    listed: list[tuple[str, KnownHost]]
    """In order of address, each with the text that a search looks in."""
    by_address: dict[str, KnownHost]
    """Whichever host had the address last."""
    problem: str | None = None


class HostDirectory:
    def __init__(self, state: StateDirectory, config: Config) -> None:
        self._state, self._config, self._reader = state, config, ThreadPoolExecutor(1, "inventory")
        self._version = self._saved_at()
        self._ready: Future[Hosts] = self._reader.submit(self._read)
        self._latest = self._ready

    @property
    def hosts(self) -> Hosts:
        """If the inventory has been saved anew, this call starts reading it, and a later one returns it."""
        if self._latest.done():
            self._ready = self._latest
            if (version := self._saved_at()) != self._version:
                self._version, self._latest = version, self._reader.submit(self._read)
                with suppress(TimeoutError):
                    return self._latest.result(0.1)
        return self._ready.result()

    def _saved_at(self) -> list[int]:
        paths = self._state.inventory, self._state.replayed_hosts
        return [path.stat().st_mtime_ns for path in paths if path.exists()]

    def _read(self) -> Hosts:
        from ids_daemon.app.hosts import saved_hosts  # It loads numba, which the inbox does without.

        try:
            hosts = saved_hosts(self._state, self._config)[0] if self._saved_at() else []
        except (UserError, OSError) as error:
            return Hosts([], {}, described(error))
        by_age = sorted(hosts, key=lambda host: host.last_seen)
        return Hosts(
            [(_searched_text(host), host) for host in hosts],
            {address: host for host in by_age for address in host.addresses},
        )


def _searched_text(host: KnownHost) -> str:
    return " ".join([*host.addresses, host.mac or "", host.vendor or "", *(one.name for one in host.names)]).casefold()
