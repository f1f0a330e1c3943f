"""The values by which a site's hosts are compared with their past, each with the floor below which it is trivial."""

import numpy as np

from ids_daemon.model.site import View

KIND_COLUMNS = ["is_tcp", "is_udp", "icmp_kind", "failed", "server_first", "stalls", "waiting", "to_group"]
_SENDING = {
    "sent_bytes": 100_000,
    "sent_rate": 250,
    "sweep_hosts_10m": 16,
    "sweep_failed_hosts_10m": 4,
    "source_failed_hosts_10m": 8,
    "pair_ports_10m": 8,
    "pair_failed_ports_10m": 4,
    "channel_flows_30s": 16,
    "channel_flows_10m": 16,
    "channel_failed_30s": 8,
    "channel_open": 8,
    "channel_waiting": 4,
    "channel_alike_30s": 2,
    "channel_alike_10m": 2,
}
_RECEIVING = {
    "received_bytes": 64_000_000,
    "destination_packets_2s": 1_000,
    "destination_failed_2s": 8,
    "destination_failed_30s": 16,
    "destination_failed_sources_30s": 8,
    "service_flows_2s": 16,
    "service_waiting": 8,
}


def empty_views() -> tuple[View, View]:
    """The sender's and the receiver's, with no cluster yet."""
    no_keys = np.empty(0, np.int64)
    sending, receiving = (
        View(
            list(floors),
            np.array(list(floors.values()), np.float32),
            no_keys,
            np.empty((0, len(floors)), "f4"),
            no_keys,
        )
        for floors in (_SENDING, _RECEIVING)
    )
    return sending, receiving
