"""Compare server names, DNS questions and answers, and DHCP host names with tshark's, frame by frame.

    python -m tests.tools.compare_names [--show 3] FILE_OR_FOLDER...

The captures that a labels.tsv puts in the `test` split are not opened.
"""

import argparse
import csv
import re
import subprocess
from collections import Counter, defaultdict
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

from ids_daemon.addresses import address_of
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.names.events import Kind, Via
from ids_daemon.sources.file import CaptureFile

_DNS_FAMILY = {Via.DNS: "dns", Via.MDNS: "mdns", Via.LLMNR: "llmnr"}
_ASCII = bytes(byte if byte == 10 or 32 <= byte < 127 else 127 for byte in range(256))  # The rest may break the XML.
_FILTER = "dns or mdns or llmnr or nbns or dhcp or tls.handshake.type == 1 or http.request"


def captures(paths):
    for path in (Path(each).resolve() for each in paths):
        frozen, above = set(), (table for folder in path.parents for table in folder.glob("labels.tsv"))
        for table in (*above, *path.rglob("labels.tsv")):
            rows = csv.DictReader(table.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
            frozen |= {table.parent / row["file"] for row in rows if row.get("split") == "test"}
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if re.search(r"\.(pcap|pcapng|cap)(\.\w+)?$", file.name) and not frozen & {file, *file.parents}:
                yield file


class _FrameByFrame(Decoder):
    def take(self, more_to_come=False):
        return super().take()


def ours(path):
    """A set of (frame number, what, value...), and the problems by frame."""
    facts, problems, number = set(), defaultdict(list), 0
    for batch in CaptureFile(str(path), _FrameByFrame(1)):
        number += int(batch.frame_counts[0])
        names = batch.names
        if names.problems.any():
            problems[number] += names.problem_counts()
        for event in names.events:
            kind, via, name = event["kind"], event["via"], _printable(names.name(event))
            if kind == Kind.QUESTION:
                facts.add((number, f"{Via(via).name.lower()} question", name, int(event["record_type"])))
            elif kind == Kind.RESPONSE and via == Via.DNS:
                facts.add((number, "dns response", name, int(event["rcode"])))
            elif kind == Kind.ADDRESS and via in _DNS_FAMILY:
                facts.add((number, f"{_DNS_FAMILY[via]} address", name, str(address_of(event["subject"]))))
            elif kind in (Kind.ADDRESS, Kind.REGISTRATION):
                facts.add((number, "nbns address", name, str(address_of(event["subject"]))))
            elif kind == Kind.POINTER:
                facts.add((number, "pointer", name, address_of(event["subject"]).reverse_pointer))
            elif name and via == Via.DHCP:
                facts.add((number, "dhcp name", name))
            elif name and kind in (Kind.HELLO, Kind.HTTP_HOST, Kind.HTTP_CONNECT):
                facts.add((number, f"{Via(via).name.lower()} name", name, int(event["port"][0])))
    return facts, problems


def _printable(name):
    """tshark prints names in a way that loses bytes outside ASCII, so each run of those is one `?` on both sides."""
    text = name.decode("latin-1").replace(r"\046", ".").replace(r"\092", "\\") if isinstance(name, bytes) else name
    return (
        re.sub(r"(?:[^ -~]|\\x[0-9a-f]{1,2}|\\[0-3][0-7][0-7]|\\[abtnvfr])+", "?", "" if text == "<Root>" else text)
        .lower()
        .removesuffix(".")
    )


def _tshark(path):
    settings = "ip.defragment:FALSE", "ipv6.defragment:FALSE", "tcp.no_subdissector_on_error:FALSE"
    return ["tshark", "-n", "-r", path, *(f"-o{setting}" for setting in settings)]


def theirs(path):
    layers = "frame tcp udp dns mdns llmnr nbns dhcp tls quic http"
    command = [*_tshark(path), "-Y", _FILTER, "-T", "pdml", "-J", layers]
    facts = set()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tshark:
        for _, packet in ElementTree.iterparse(
            SimpleNamespace(read=lambda size: tshark.stdout.read(size).translate(_ASCII))
        ):
            if packet.tag == "packet":
                number = int(_first(packet, "frame.number"))
                stack = _first(packet, "frame.protocols").split(":")
                if not {"icmp", "icmpv6"} & {*stack}:  # What an error quotes was not sent again.
                    facts |= {(number, *fact) for fact in _facts(packet, stack)}
                packet.clear()
    return facts


def _all(node, name):
    return [field.get("show") for field in node.iter("field") if field.get("name") == name]


def _first(node, name, default=None):
    return next(iter(_all(node, name)), default)


def _facts(packet, stack):
    port = int((_all(packet, "tcp.srcport") or _all(packet, "udp.srcport") or [0])[-1])
    for name in _all(packet, "tls.handshake.extensions_server_name"):
        if not _is_address(name):
            yield "quic name" if "quic" in stack else "tls name", _printable(name), port
    for layer in packet.iter("proto"):
        protocol = layer.get("name")
        if protocol in _DNS_FAMILY.values():
            yield from _dns_facts(layer, protocol)
        elif protocol == "nbns":
            yield from _nbns_facts(layer)
        elif protocol == "dhcp" and (name := _first(layer, "dhcp.option.hostname") or _first(layer, "dhcp.fqdn.name")):
            yield "dhcp name", _printable(name)
        elif protocol == "http":
            connects = _first(layer, "http.request.method") == "CONNECT"
            host = _first(layer, "http.request.uri" if connects else "http.host", "").partition(":")[0].strip()
            if host and host[0] != "[" and not _is_address(host):
                yield "http name", _printable(host), port


def _is_address(name):
    try:
        return bool(ip_address(name))
    except ValueError:
        return False


def _section(layer, *titles):
    return [record for section in layer if section.get("show") in titles for record in section]


def _dns_facts(layer, protocol):
    if _first(layer, "dns.flags.opcode") != "0":
        return
    questions = [(_first(each, "dns.qry.name"), _first(each, "dns.qry.type")) for each in _section(layer, "Queries")]
    questions = [(_printable(name), int(kind)) for name, kind in questions if kind]
    if _first(layer, "dns.flags.response") == "0":
        yield from ((f"{protocol} question", *question) for question in questions)
        return
    asked = questions[0][0] if protocol == "dns" and questions else None
    if asked is not None:
        yield "dns response", asked, int(_first(layer, "dns.flags.rcode"))
    others = () if protocol == "dns" else ("Authoritative nameservers", "Additional records")
    for record in _section(layer, "Answers", *others):
        owner = _printable(_first(record, "dns.resp.name", "")) if asked is None else asked
        if address := _first(record, "dns.a") or _first(record, "dns.aaaa"):
            address = ip_address(address)
            yield f"{protocol} address", owner, str(getattr(address, "ipv4_mapped", None) or address)
        elif (name := _first(record, "dns.ptr.domain_name")) and re.fullmatch(r"[0-9a-f.]+(in-addr|ip6).arpa", owner):
            yield "pointer", _printable(name), owner


def _nbns_facts(layer):
    def name(record):
        shown = re.sub(r"(<00>| )*<[0-9a-f]{2}>(\.\S*)?( \(.*\))?$", "", _first(record, "nbns.name", ""))
        return _printable(re.sub(r"<[0-9a-f]{2}>", "\0", shown))

    opcode, is_response = int(_first(layer, "nbns.flags.opcode", -1)), _first(layer, "nbns.flags.response") == "1"
    if opcode == 0 and not is_response:
        asked = (each for each in _section(layer, "Queries") if _first(each, "nbns.type"))
        yield from (("nbns question", name(each), int(_first(each, "nbns.type"))) for each in asked)
    elif opcode in ((0,) if is_response else (5, 8, 9, 15)):
        for record in _section(layer, "Answers", "Additional records"):
            yield from (("nbns address", name(record), address) for address in _all(record, "nbns.addr"))


def compare(path):
    """How many facts of each sort agree, and those that do not, by their sort and the reason."""
    (here, problems), there = ours(path), theirs(path)
    agreed, differences = Counter(fact[1] for fact in here & there), defaultdict(list)
    only_here, only_there = here - there, there - here
    # A message that spans segments counts here when its name is whole, and in tshark when all of it is.
    anywhere_here, anywhere_there = ({fact[1:] for fact in facts} for facts in (here, there))
    garbled = {fact[0] for fact in only_here} & {fact[0] for fact in only_there}
    frames = _describe_frames(path, {fact[0] for fact in only_here | only_there})
    for fact in sorted(only_here | only_there, key=str):
        frame, is_ours = frames[fact[0]], fact in only_here
        if (frame["tcp.srcport"] or fact[1] == "quic name") and fact[1:] in (
            anywhere_there if is_ours else anywhere_here
        ):
            agreed[f"{fact[1]}, in another frame"] += is_ours
        else:
            reason = (
                f"only here: {_why_only_here(fact, frame)}"
                if is_ours
                else f"only tshark: {_why_only_there(fact, frame, problems)}"
            )
            reason = "tshark garbles bytes outside ASCII" if "?" in fact[2] and fact[0] in garbled else reason
            differences[fact[1], reason].append(fact)
    return +agreed, differences


def _describe_frames(path, numbers):
    fields = ["frame.number", "frame.protocols", "frame.len", "frame.cap_len", "tcp.srcport", "tcp.port", "udp.port"]
    fields += ["ip.flags.mf", "tcp.analysis.flags"]
    rows = []
    if numbers:
        lines = subprocess.run(
            [*_tshark(path), "-T", "fields", *(f"-e{each}" for each in fields)], capture_output=True, text=True
        )
        rows = csv.DictReader(lines.stdout.splitlines(), fields, delimiter="\t")
    return {int(row["frame.number"]): row for row in rows if int(row["frame.number"]) in numbers}


def _why_only_here(fact, frame):
    if fact[1] == "dns response" and not fact[2]:
        return "a response without a question"
    if frame["frame.len"] != frame["frame.cap_len"]:
        return "the frame is cut"
    if frame["tcp.analysis.flags"]:
        return "the segment is repeated or out of order"
    return f"tshark reads it as {frame['frame.protocols'].split(':')[-1]}"


def _why_only_there(fact, frame, problems):
    if problems[fact[0]]:
        return " ".join(problems[fact[0]])
    if fact[1].startswith("dns") and "53" not in f"{frame['tcp.port']},{frame['udp.port']}".split(","):
        return "not on port 53"
    return ":".join(frame["frame.protocols"].split(":")[3:6])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--show", type=int, default=3, help="examples of each difference in each capture")
    arguments, agreed, different, files = parser.parse_args(), Counter(), Counter(), Counter()
    for path in captures(arguments.paths):
        same, differences = compare(path)
        agreed += same
        files["differ" if differences else "agree"] += 1
        for reason, facts in differences.items():
            different[reason] += len(facts)
            print(path, *reason, len(facts), ascii(facts[: arguments.show]), sep=" | ", flush=True)
    print(f"captures: {dict(files)}")
    print(*(f"{count:9,} agree: {what}" for what, count in sorted(agreed.items())), sep="\n")
    print(*(f"{count:9,} differ: {', '.join(reason)}" for reason, count in sorted(different.items())), sep="\n")


if __name__ == "__main__":
    main()
