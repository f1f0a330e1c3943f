import io

import polars as pl
import pytest

from ids_daemon import api
from ids_daemon.app.export import named_flow_frames, write_flows
from ids_daemon.config import Config, FlowSettings, InventorySettings
from ids_daemon.features.meter import Meter
from tests.decode.names.messages import crypto, hello, initial, tcp, tls, udp
from tests.inventory.network import DESK, NAS, OUTSIDE, batches, lease, look_up, mdns, timed, visit
from tests.traffic import pcap

JA4 = "13d1516h2_8daaf6152771_e5627efa2ab1"
NAMES = ["server_name", "ja4", "src_name", "dest_name"]


def table(frames, batch=1_024, features="sensor", **sections):
    config = Config(**sections)
    return pl.concat(named_flow_frames(features, [batches(frames, batch)], Meter(features, config.flows, True), config))


def test_each_flow_has_its_own_names():
    split = tls(hello(b"split.example", padding=1_500))
    frames = [*lease("Desk"), *visit("One.Example", port=1), *visit("two.example", port=2), *visit(port=3, server=NAS)]
    frames += [*look_up("looked.example", "203.0.113.10", DESK), *visit(port=4, server="203.0.113.10")]
    frames += [udp(initial(crypto(hello())), 5, 443, src=DESK), tcp(b"GET / HTTP/1.1\r\nHost: Web\r\n\r\n", sport=6)]
    frames += [tcp(split[:900], sport=7), tcp(split[900:], 1_900, sport=7), *visit("files.example", server=NAS, port=8)]
    rows = table(frames, inventory=InventorySettings(hosts={NAS: "nas"})).filter(pl.col("src_port") < 9)
    assert rows.sort("src_port").select(NAMES).rows() == [
        ("one.example", "t" + JA4, "Desk", "one.example"),
        ("two.example", "t" + JA4, "Desk", "two.example"),
        (None, None, "Desk", "nas"),
        (None, None, "Desk", "looked.example"),
        ("example.org", "q" + JA4, "Desk", "example.org"),
        ("web", None, None, "web"),
        ("split.example", "t" + JA4, None, "split.example"),
        ("files.example", "t" + JA4, "Desk", "nas"),
    ]


@pytest.mark.parametrize("batch", [1, 5, 64])
def test_the_batch_size_changes_nothing_even_where_flows_are_evicted(batch):
    frames = []
    for number in range(300):
        frames += [*mdns(f"pc{number}.local"), *visit(f"site{number}.example" if number % 3 else None, port=number + 1)]
    frames, flows = timed(frames, gap=0.004), FlowSettings(capacity=64)
    expected = table(frames, 16_384, flows=flows)
    assert table(frames, batch, flows=flows).equals(expected) and expected["src_name"].n_unique() > 200
    visits = expected.filter(pl.col("dest_ip") == OUTSIDE).sort("src_port")
    assert visits["server_name"].to_list() == [f"site{number}.example" if number % 3 else None for number in range(300)]


@pytest.mark.parametrize("features", ["sensor", "cic", "kdd", "kyoto"])
@pytest.mark.parametrize("frames", [[], visit("a.example")])
def test_names_only_add_columns(tmp_path, features, frames):
    (path := tmp_path / "a.pcap").write_bytes(pcap(frames))
    named = api.read_flows(path, features, names=True)
    assert named.columns[-4:] == NAMES and named.drop(NAMES).equals(api.read_flows(path, features))


def test_no_name_is_a_formula_in_csv():
    names = ["=cmd|'/c calc'!A1", "+1", "-1", "@sum(a1)", "a;=1", "  =1", "well-known.example"]
    write_flows(iter([pl.DataFrame({"src_name": names})]), written := io.BytesIO(), parquet=False)
    assert pl.read_csv(written.getvalue())["src_name"].to_list() == [
        r"\061cmd|'/c calc'!A1",
        r"\0431",
        r"\0451",
        r"\064sum(a1)",
        r"a;\0611",
        r"  \0611",
        "well-known.example",
    ]
