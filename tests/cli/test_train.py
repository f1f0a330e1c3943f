"""`train`, `evaluate` and `model`, as a user runs them."""

import json

import pytest

from ids_daemon.errors import UserError
from ids_daemon.model.file import load_model
from ids_daemon.training.evaluation import evaluate_dataset
from ids_daemon.training.fitting import method_settings, train_model
from ids_daemon.training.tables.reader import read_dataset


@pytest.fixture(scope="module")
def folder(tmp_path_factory, cli, kdd_table):
    folder = tmp_path_factory.mktemp("train")
    (folder / "kdd.txt").write_text(kdd_table.read_text())
    cli("train", "kdd.txt", "--set", "trees=6", "--set", "threshold=0.5", "-o", "m.model", cwd=folder)
    return folder


def test_evaluate_gives_the_contracts_keys(cli, folder):
    result = json.loads(cli("evaluate", "m.model", "kdd.txt", "--json", "-", cwd=folder).stdout)
    assert result["confusion"] == [[300, 0], [0, 300]]
    assert [result[key] for key in ("accuracy", "binary_accuracy", "macro_f1")] == [1, 1, 1]
    assert [result[key] for key in ("false_alarm_rate", "cost")] == [0, 0]


def test_the_card_tells_what_was_trained_and_has_no_machine_path(cli, folder):
    shown = cli("model", "show", folder / "m.model", "--json").stdout
    facts = json.loads(shown)
    assert (len(facts["columns"]), facts["columns_not_in_sensor"]) == (28, [])
    assert (facts["settings"]["trees"], facts["thresholds"]) == (6, {"dos": 0.5})
    assert facts["training_data"]["files"][0]["name"] == "kdd.txt"
    assert str(folder) not in shown


def test_binary_labels_are_compared_as_binary(folder):
    (folder / "binary.txt").write_text((folder / "kdd.txt").read_text().replace("neptune.", "anomaly"))
    result = evaluate_dataset(load_model(folder / "m.model"), read_dataset([folder / "binary.txt"]))
    assert (result["classes"], result["accuracy"]) == (["normal", "anomaly"], 1)
    assert "cost" not in result


def test_a_failed_training_says_why_and_leaves_no_file(cli, folder):
    assert "no setting leaves" in cli("train", "kdd.txt", "--set", "leaves=3", "-o", "x", cwd=folder, status=2).stderr
    assert cli("train", "nothing.txt", "-o", "x", cwd=folder, status=1).stderr.count("\n") == 1
    assert not [*folder.glob("x"), *folder.glob(".*")]


def test_one_class_cannot_be_learned(folder):
    dataset = read_dataset([folder / "kdd.txt"])
    with pytest.raises(UserError, match="only normal rows"):
        train_model(dataset.take(dataset.labels == "normal"))


@pytest.mark.parametrize("change", [{"trees": "many"}, {"trees": "0"}, {"false_alarms": "2"}, {"overlap": "nan"}])
def test_a_wrong_setting_is_named(change):
    with pytest.raises(UserError, match=f"{next(iter(change))} cannot be"):
        method_settings("nearest-cluster", change)
