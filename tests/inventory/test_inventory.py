import io
import random
from ipaddress import ip_address

import numpy as np
import pytest

from ids_daemon.config import Config, InventorySettings
from ids_daemon.decode.decoder import Decoder
from ids_daemon.decode.names.domains import name_hash
from ids_daemon.decode.records import SECOND
from ids_daemon.engine import Engine
from ids_daemon.sources.file import CaptureFile
from tests import attacks
from tests.attacks import default_model
from tests.inventory.network import (
    DESK,
    DESK_MAC,
    NAS,
    OTHER_MAC,
    OUTSIDE,
    advertisement,
    arp,
    batches,
    hosts_by_address,
    lease,
    look_up,
    mdns,
    routed,
    timed,
    visit,
    watched,
    who,
)
from tests.traffic import EPOCH, Packet, pcap

REAL = timed([arp(), *mdns("desk.local"), *lease("nas", NAS, OTHER_MAC), *visit("real.example"), *visit(server=NAS)])


def eventful():
    """Names change during a scan, and after a jump in time, where the flow table holds a packet back."""
    frames = timed([advertisement("2001:db8:1::"), *lease("first"), *look_up("nas.lan", NAS, DESK)])
    frames += routed(attacks.scan(400, 0.01), 0.1) + routed(attacks.scan(400, 0.01, src="10.0.0.67"), 900)
    for number in range(60):
        mac = f"02:00:00:00:01:{number:02x}"
        frames += timed([arp(mac=mac), *mdns(f"pc{number}.local", mac=mac)], 0.05 + number / 13, 0.03)
        frames += timed([*mdns(f"late{number}.local", "10.0.0.67", mac), arp("10.0.0.67", mac)], 899.9 + number / 13)
        frames += timed(visit(f"site{number}.example", port=41_000 + number), number / 7)
    return sorted(frames, key=lambda frame: frame[0])


@pytest.mark.parametrize("batch", [1, 2, 3, 7, 100])
def test_the_batch_size_changes_nothing(batch):
    def outcome(size):
        engine = Engine(default_model())
        reports = list(engine.run(batches(eventful(), size)))
        contents = engine.inventory.contents()
        del contents["state"]  # It holds the place within the last step.
        return reports, {name: array.tobytes() for name, array in contents.items()}

    expected = outcome(16_384)
    assert {report.src_name[:2] for report in expected[0] if report.src_name} == {"pc", "la"}
    assert outcome(batch) == expected


def test_forged_addresses_and_macs_push_out_no_real_host():
    rng, forged = random.Random(0), []
    for number in range(5_000):
        address = str(ip_address("10.9.0.0") + number)
        forged += [arp(address, "06:" + rng.randbytes(5).hex(":")), bytes(Packet(0, "S", src=address, dst=NAS))]
    inventory = watched(REAL + timed(forged, 3), host_capacity=64)
    assert inventory.evictions["hosts"] > 4_000 < inventory.evictions["devices"]
    assert (who(inventory), who(inventory, NAS)) == (("desk", DESK_MAC), ("nas", OTHER_MAC))
    assert [name.source for name in hosts_by_address(inventory)[DESK].names] == ["mdns"]
    assert hosts_by_address(inventory)[NAS].services[0].port == 443


def test_a_million_random_names_push_out_no_real_destination():
    question, answer = (
        np.frombuffer(pcap([frame])[24:], np.uint8) for frame in look_up("x" * 8 + ".example", "203.0.113.77")
    )
    records = np.tile(answer, (1_000_000, 1))
    name_at = answer.tobytes().index(b"x" * 8)
    records[:, name_at : name_at + 8] = np.random.default_rng(0).integers(97, 123, (len(records), 8), np.uint8)
    records[:, :4] = np.array([EPOCH // SECOND + 4], "<u4").view(np.uint8)
    content = pcap([*REAL, (3 * SECOND, question[16:].tobytes())]) + records.tobytes()
    engine = Engine(default_model(), Config(inventory=InventorySettings(destination_capacity=1_000)))
    list(engine.run(CaptureFile("test", Decoder(), io.BufferedReader(io.BytesIO(content)))))
    assert engine.inventory.evictions["destinations"] > 990_000 and engine.inventory.sizes["destinations"] == 1_000
    assert engine.inventory.destination_name(name_hash(b"real.example")) == "real.example"
    assert who(engine.inventory, OUTSIDE, DESK)[0] == "real.example"


@pytest.mark.parametrize("capacity", [100_000, 64])
def test_a_reload_keeps_the_inventory_and_copies_only_tables_that_change_size(capacity):
    old = Engine(default_model())
    bare = [bytes(Packet(0, "S", src=f"10.9.0.{number}", dst=NAS)) for number in range(200)]
    for batch in batches([*REAL, *timed([advertisement("2001:db8:1::"), *bare], 3), *timed(visit(port=1), 9)]):
        old.process(batch)
    new = Engine(default_model(), Config(inventory=InventorySettings(host_capacity=capacity, hosts={NAS: "store"})))
    new.take_over(old)
    assert [who(new.inventory, address, DESK)[0] for address in (DESK, NAS, OUTSIDE)] == [
        "desk",
        "store",
        "real.example",
    ]
    assert "2001:db8:1::7" in new.inventory.home and new.inventory.began == old.inventory.began
    assert new.inventory.tables.destinations is old.inventory.tables.destinations
    assert (new.inventory.tables.hosts is old.inventory.tables.hosts) == (capacity == 100_000)


def test_expiry_removes_the_old_entries_and_leaves_the_others_whole():
    leases = [lease(f"pc{number}", f"10.0.1.{number}", f"02:00:00:00:01:{number:02x}") for number in range(1, 41)]
    frames = timed([frame for frames in leases for frame in frames])
    inventory = watched(frames + timed([frame for frames in leases[::3] for frame in frames], 20))
    inventory.expire(EPOCH + 10 * SECOND)
    names = [who(inventory, f"10.0.1.{number}")[0] for number in range(1, 41)]
    assert names == [f"pc{number}" if number % 3 == 1 else None for number in range(1, 41)]


def test_each_capture_starts_with_an_empty_inventory():
    engine = Engine(default_model())
    for frames in (REAL, visit(client="198.51.100.1")):
        list(engine.run(batches(frames)))
    assert who(engine.inventory) == (None, None) and not hosts_by_address(engine.inventory)
    assert engine.inventory.flow_counts["homeless_flows"] == 1 < engine.inventory.flow_counts["unicast_flows"]


def test_a_restored_destination_gets_its_name_back_when_that_is_seen_again():
    engine, key = Engine(default_model()), name_hash(b"real.example")
    engine.inventory.restore(watched(REAL).contents())
    assert who(engine.inventory) == ("desk", DESK_MAC) and not engine.inventory.destination_name(key)
    known = engine.inventory.sizes["destinations"]
    list(engine.run(batches(timed(visit("real.example"), 100))))
    assert engine.inventory.destination_name(key) == "real.example"
    assert engine.inventory.sizes["destinations"] == known
