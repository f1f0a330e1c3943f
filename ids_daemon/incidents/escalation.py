"""When an open incident alerts again: its severity has risen, or it has turned to a new victim."""

from dataclasses import dataclass, field

import numpy as np

from ids_daemon.addresses import AddressSet, address_of
from ids_daemon.flows.clock import TICKS_PER_SECOND
from ids_daemon.incidents.candidates import Tables
from ids_daemon.incidents.flow_summary import VICTIM
from ids_daemon.incidents.gathering import NEW_VICTIM_EVIDENCE
from ids_daemon.incidents.incident import Incident

_FIRST_ALERTS, _PERIOD = 3, 600 * TICKS_PER_SECOND


@dataclass
class AlertHistory:
    ticks: list[int] = field(default_factory=list)
    """Of its first alert, and of its latest."""
    count: int = 0
    _named: set[str] = field(default_factory=set)
    _counted: list[str] | None = None

    def add(self, alert: Incident, tick: int) -> None:
        self.ticks, self.count = [*self.ticks[:1], tick], self.count + 1
        self._named.add(alert.flow.dest_ip)
        if self.count == 1 and alert.extent:
            self._counted = alert.extent.victims

    def allows(self, tick: int, rises: bool, at_its_worst: bool) -> bool:
        """Three alerts in the first ten minutes, the last of which is kept for the highest severity.

        After that a rise alerts at once, and a new victim every ten minutes.
        """
        if tick < self.ticks[0] + _PERIOD:
            return self.count < _FIRST_ALERTS - (not at_its_worst)
        return rises or self.count < _FIRST_ALERTS or tick >= self.ticks[-1] + _PERIOD

    def new_victim(self, tables: Tables, slot: int) -> int | None:
        """The place, among the most active, of a victim that gets real attention and that no alert has told of."""
        hosts = tables.counters.hosts
        evidence = hosts.activity[slot, VICTIM, : hosts.counts[slot, VICTIM]["top"]]["evidence"]
        for place in np.flatnonzero(evidence >= NEW_VICTIM_EVIDENCE).tolist():
            address = str(address_of(hosts.top[slot, VICTIM, place]["address"][VICTIM]))
            if address not in self._named and not (self._counted and address in AddressSet.from_texts(self._counted)):
                return place
        return None
