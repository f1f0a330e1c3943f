"""The flow table and the cic, kdd and kyoto sets in plain, slow Python, from lists of packets."""

import math
from collections import defaultdict
from itertools import groupby, pairwise
from statistics import fmean, stdev, variance

SECOND = 1_000_000
TCP, UDP, ICMP = 6, 17, 1
SYN_ERRORS, REJECT_ERRORS = {"S0", "S1", "S2", "S3", "SH"}, {"REJ", "RSTO", "RSTR", "RSTOS0"}
KDD_SERVICES = {(TCP, 80): "http", (TCP, 22): "ssh", (TCP, 25): "smtp", (UDP, 53): "domain_u", (ICMP, 0): "eco_i"}
KYOTO_SERVICES = {(TCP, 80): "http", (TCP, 22): "ssh", (TCP, 25): "smtp", (UDP, 53): "dns"}


class Flow:
    def __init__(self, packets):
        self.packets, self.first = packets, packets[0]
        self.forward = [p for p in packets if (p.src, p.sport) == (self.first.src, self.first.sport)]
        self.backward = [p for p in packets if (p.src, p.sport) != (self.first.src, self.first.sport)]
        self.start, self.duration = self.first.time, packets[-1].time - self.first.time
        self.protocol = {TCP: "tcp", UDP: "udp", ICMP: "icmp"}[self.first.protocol]
        private = "private" if self.first.dport >= 49_152 else "other"
        self.kdd_service = KDD_SERVICES.get((self.first.protocol, self.first.dport), private)
        self.kyoto_service = KYOTO_SERVICES.get((self.first.protocol, self.first.dport), "other")
        self.state = self._state()

    def _state(self):
        def sent(packets, flags):
            return any(set(flags) <= set(packet.flags) for packet in packets)

        if self.protocol != "tcp":
            return "SF"
        if self.first.flags != "S":
            return "OTH"
        ours, theirs = self.forward, self.backward
        if not sent(theirs, "SA"):
            return "REJ" if sent(theirs, "R") else "RSTOS0" if sent(ours, "R") else "SH" if sent(ours, "F") else "S0"
        if sent(ours, "R") or sent(theirs, "R"):
            return "RSTO" if sent(ours, "R") else "RSTR"
        return [["S1", "S3"], ["S2", "SF"]][sent(ours, "F")][sent(theirs, "F")]


def group(packets):
    """Flows in the order in which they began, for packets in time order that meet no timeout."""
    flows, current = [], {}
    for packet in packets:
        key = packet.protocol, frozenset([(packet.src, packet.sport), (packet.dst, packet.dport)])
        if key not in current or (packet.flags == "S" and any("R" in earlier.flags for earlier in current[key])):
            current[key] = []
            flows.append(current[key])
        current[key].append(packet)
    return [Flow(packets) for packets in flows]


def _payload(packets):
    return sum(packet.payload for packet in packets)


def _ratio(part, whole):
    return part / whole if whole else 0


def _gaps(packets):
    return [later.time - earlier.time for earlier, later in pairwise(packets)]


def _summary(prefix, numbers):
    numbers = numbers or [0]
    spread = stdev(numbers) if len(numbers) > 1 else 0
    figures = {"Mean": fmean(numbers), "Std": spread, "Max": max(numbers), "Min": min(numbers)}
    return {f"{prefix} {name}": figure for name, figure in figures.items()}


def _runs(packets, longest_gap):
    runs = []
    for packet in packets:
        if not runs or packet.time - runs[-1][-1].time > longest_gap:
            runs.append([])
        runs[-1].append(packet)
    return runs


def cic(flow):
    first, packets, seconds = flow.first, flow.packets, flow.duration / SECOND
    sizes, gaps = [packet.payload for packet in packets], _gaps(packets)
    spans = [sum(_gaps(run)) for run in _runs(packets, 5 * SECOND)[:-1]]
    flags = {"FIN": "F", "SYN": "S", "RST": "R", "PSH": "P", "ACK": "A", "URG": "U", "CWR": "C", "ECE": "E"}
    row = {
        "Dst Port": first.dport,
        "Protocol": first.protocol,
        "Flow Duration": flow.duration,
        "Total Fwd Packet": len(flow.forward),
        "Total Bwd packets": len(flow.backward),
        "Flow Bytes/s": _ratio(sum(sizes), seconds),
        "Flow Packets/s": _ratio(len(packets), seconds),
        **_summary("Flow IAT", gaps),
        **_summary("Packet Length", sizes),
        **_summary("Active", [span for span in spans if span]),
        **_summary("Idle", [gap for gap in gaps if gap > 5 * SECOND]),
        "Packet Length Variance": variance(sizes) if len(sizes) > 1 else 0,
        "Average Packet Size": fmean(sizes),
        **{f"{name} Flag Count": sum(letter in p.flags for p in packets) for name, letter in flags.items()},
        "Down/Up Ratio": len(flow.backward) / len(flow.forward),
        "Fwd Act Data Pkts": sum(packet.payload > 0 for packet in flow.forward),
        "Fwd Seg Size Min": min(packet.header for packet in flow.forward),
        "ICMP Code": 0 if first.protocol == ICMP else -1,
        "ICMP Type": first.sport if first.protocol == ICMP else -1,
        "Total TCP Flow Time": flow.duration if first.protocol == TCP else 0,
    }
    turns = [list(turn) for _, turn in groupby((p for p in packets if p.payload), lambda packet: packet.src)]
    all_bulks = [run for turn in turns for run in _runs(turn, SECOND) if len(run) >= 4]
    pauses = sum(gap > SECOND for gap in gaps)
    for side, own in (("Fwd", flow.forward), ("Bwd", flow.backward)):
        bulks = [bulk for bulk in all_bulks if bulk[0] in own]
        bulk_bytes = sum(map(_payload, bulks))
        row |= {
            f"Total Length of {side} Packet": _payload(own),
            **_summary(f"{side} Packet Length", [packet.payload for packet in own]),
            f"{side} IAT Total": sum(_gaps(own)),
            **_summary(f"{side} IAT", _gaps(own)),
            **{f"{side} {name} Flags": sum(flags[name] in p.flags for p in own) for name in ("PSH", "URG", "RST")},
            f"{side} Header Length": sum(packet.header for packet in own),
            f"{side} Packets/s": _ratio(len(own), seconds),
            f"{side} Segment Size Avg": _ratio(_payload(own), len(own)),
            f"{side} Bytes/Bulk Avg": _ratio(bulk_bytes, len(bulks)),
            f"{side} Packet/Bulk Avg": _ratio(sum(map(len, bulks)), len(bulks)),
            f"{side} Bulk Rate Avg": _ratio(bulk_bytes, sum(sum(_gaps(bulk)) for bulk in bulks) / SECOND),
            f"Subflow {side} Packets": _ratio(len(own), pauses),
            f"Subflow {side} Bytes": _ratio(_payload(own), pauses),
            f"{side.replace('Fwd', 'FWD')} Init Win Bytes": own[0].window if own and first.protocol == TCP else 0,
        }
    return row


def _share(part, whole):
    return math.floor(100 * part / whole + 0.5) / 100 if whole else 0


def _errors(flows, states, current=None):
    """An earlier connection that is still open has not failed yet."""
    known = [flow.state for flow in flows if flow is current or flow.state not in ("S1", "S2", "S3")]
    return _share(sum(state in states for state in known), len(flows))


def _variety(names):
    return _share(len(set(names)), len(names)) if len(set(names)) > 1 else 0


def _recent(flows, current):
    return [flow for flow in flows if current.start - flow.start <= 2 * SECOND]


def kdd(flows):
    """For connections that last under half a second, all within the shortest timeout."""
    to_host, to_service = defaultdict(list), defaultdict(list)
    for number, flow in enumerate(flows):
        first, service = flow.first, flow.kdd_service
        to_host[first.dst].append(flow)
        to_service[service].append(flow)
        host, near = to_host[first.dst][-255:], _recent(to_host[first.dst][-511:], flow)
        near_service = _recent(to_service[service][-511:], flow)
        others = [other for other in flows[:number] if other.first.dst != first.dst][::-1][: 255 - len(host)]
        host_service = [other for other in host + others if other.kdd_service == service]
        row = {
            "duration": flow.duration // SECOND,
            "protocol_type": flow.protocol,
            "service": service,
            "flag": flow.state,
            "src_bytes": _payload(flow.forward),
            "dst_bytes": 0 if first.protocol == ICMP else _payload(flow.backward),
            "land": int((first.src, first.sport) == (first.dst, first.dport)),
            "wrong_fragment": 0,
            "urgent": sum("U" in packet.flags for packet in flow.packets),
            "dst_host_same_src_port_rate": _share(sum(other.first.sport == first.sport for other in host), len(host)),
        }
        for prefix, same_host, same_service in (("", near, near_service), ("dst_host_", host, host_service)):
            services = [other.kdd_service for other in same_host]
            row |= {
                f"{prefix}count": len(same_host),
                f"{prefix}srv_count": len(same_service),
                f"{prefix}serror_rate": _errors(same_host, SYN_ERRORS, flow),
                f"{prefix}rerror_rate": _errors(same_host, REJECT_ERRORS, flow),
                f"{prefix}srv_serror_rate": _errors(same_service, SYN_ERRORS, flow),
                f"{prefix}srv_rerror_rate": _errors(same_service, REJECT_ERRORS, flow),
                f"{prefix}same_srv_rate": _share(services.count(service), len(services)),
                f"{prefix}diff_srv_rate": _variety(services),
                f"{prefix}srv_diff_host_rate": _variety([other.first.dst for other in same_service]),
            }
        yield row


def kyoto(flows):
    """For the same traffic as `kdd`."""
    for number, flow in enumerate(flows):
        first, service, earlier = flow.first, flow.kyoto_service, flows[:number]
        to_host = [other for other in earlier if other.first.dst == first.dst]
        pair = _recent([other for other in to_host if other.first.src == first.src][-100:], flow)
        near_service = _recent([other for other in earlier if other.kyoto_service == service][-100:], flow)
        from_source = [other for other in to_host[-100:] if other.first.src == first.src]
        host_service = [other for other in to_host[-100:] if other.kyoto_service == service]
        same_port = sum(other.first.sport == first.sport for other in from_source)
        yield {
            "duration": flow.duration / SECOND,
            "service": service,
            "src_bytes": _payload(flow.forward),
            "dst_bytes": _payload(flow.backward),
            "count": len(pair),
            "same_srv_rate": _share(sum(other.kyoto_service == service for other in pair), len(pair)),
            "serror_rate": _errors(pair, SYN_ERRORS),
            "srv_serror_rate": _errors(near_service, SYN_ERRORS),
            "dst_host_count": len(from_source),
            "dst_host_srv_count": len(host_service),
            "dst_host_same_src_port_rate": _share(same_port, len(from_source)),
            "dst_host_serror_rate": _errors(from_source, SYN_ERRORS),
            "dst_host_srv_serror_rate": _errors(host_service, SYN_ERRORS),
            "flag": flow.state,
            "protocol": flow.protocol,
        }
