import json

import pytest

from ids_daemon.model.file import load_model
from ids_daemon.training.captures.rows import labelled_rows
from tests import attacks
from tests.attacks import ATTACKER, VICTIM, in_order
from tests.traffic import connection, pcap


@pytest.fixture
def table(tmp_path):
    def visits(seed):
        return [p for n in range(300) for p in connection(n * 900_000, src=f"10.{seed}.0.{n % 50}", sport=2_000 + n)]

    captures = {
        "scan.pcap": ("scan", in_order(attacks.scan(), visits(4))),
        "hold.pcap": ("Hogging", attacks.slowloris()),
        **{f"calm{seed}.pcap": ("benign", visits(seed)) for seed in range(3)},
    }
    for name, (_, packets) in captures.items():
        (tmp_path / name).write_bytes(pcap(in_order(packets)))
    rows = [f"{name}\t{label}\t{ATTACKER}\t{VICTIM}" for name, (label, _) in captures.items()]
    (tmp_path / "labels.tsv").write_text("\n".join(["file\tclass\tattackers\tvictims", *rows]))
    return tmp_path / "labels.tsv"


def test_only_an_attacks_telling_rows_carry_its_label(table):
    dataset = labelled_rows([table], "sensor", 0)
    ports = dataset.rows[:, dataset.names.index("pair_failed_ports_10m")]
    assert ports[dataset.labels == "scan"].min() >= 10.9
    assert 3 < ports[dataset.labels == "normal"].max() < 8
    assert (dataset.labels == "scan").sum() == 100  # Of 190: a long attack counts no more than a short one.


@pytest.mark.parametrize("features", ["sensor", "kdd"])
def test_a_model_trained_on_captures_finds_a_class_of_the_users_own(table, cli, tmp_path, features):
    cli("train", table, "--scenarios", 0, "--features", features, "-o", tmp_path / "own.model")
    assert load_model(tmp_path / "own.model").manifest.class_names == ["normal", "hogging", "scan"]
    result = json.loads(cli("evaluate", tmp_path / "own.model", table, "--json", "-").stdout)
    assert (result["attacks"], result["found"], result["named_rightly"], result["false_incidents"]) == (2, 2, 2, 0)
    assert result["benign_flows"] == 900
    assert result["accuracy"] == 1
    assert 0 < result["attacks_by_class"]["scan"]["median_seconds_to_alert"] < 20


def test_evaluate_names_misses_and_false_incidents(table, cli):
    table.write_text("file\tclass\nscan.pcap\tbenign\ncalm0.pcap\tflood\n")
    printed = cli("evaluate", "default", table).stdout
    assert "missed: calm0.pcap (flood) gave nothing" in printed
    assert "1 false incident in 500 benign flows: 20.0 per 10,000 flows" in printed


def test_generated_traffic_adds_only_the_classes_that_the_table_has(table):
    dataset = labelled_rows([table], "sensor", 0, scenario_runs=1)
    assert set(dataset.rows_by_class) == {"normal", "hogging", "scan"}
    assert {"ping-sweep", "udp-scan"} <= set(dataset.kinds)
