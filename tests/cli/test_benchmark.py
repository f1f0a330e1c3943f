import gzip
import json

import pytest


@pytest.fixture(scope="module")
def tables(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    lines = gzip.decompress((shared / "data/tables/nsl-kdd/KDDTrain+_20Percent.txt.gz").read_bytes()).splitlines(True)
    (folder / "first.txt").write_bytes(b"".join(lines[:800]))
    (folder / "second.txt").write_bytes(b"".join(lines[800:1600]))
    return folder / "first.txt", folder / "second.txt"


def test_parallel_jobs_give_the_scores_of_one(cli, tables, tmp_path):
    common = ("benchmark", tables[0], "--test", tables[1], "--method", "mcrfs-svm", "--method", "wkmc-ann")
    shown = cli(*common, "--json", tmp_path / "scores.json", "--report", tmp_path / "report.html").stdout
    serial = json.loads((tmp_path / "scores.json").read_text())["results"]
    parallel = json.loads(cli(*common, "--jobs", 2, "--json", "-").stdout)["results"]
    assert [(result["method"], result["protocol"]) for result in serial] == [
        ("mcrfs-svm", "paper: 75% of second.txt"),
        ("mcrfs-svm", "official: second.txt"),
        ("wkmc-ann", "paper: random 70/30"),
        ("wkmc-ann", "official: second.txt"),
    ]
    assert [one["runs"][0]["confusion"] for one in serial] == [one["runs"][0]["confusion"] for one in parallel]
    page = (tmp_path / "report.html").read_text()
    for result in serial:
        assert result["mean"]["binary_accuracy"] > 0.9
        assert f"{result['mean']['accuracy']:.2%}" in shown
        assert f"{result['mean']['accuracy']:.2%}" in page


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--protocol", "official"], 2, "--test"),
        (["--method", "magic"], 2, "no method magic"),
        (["--method", "wkmc-ann", "--set", "clusters=0"], 2, "clusters cannot be 0"),
        (["--json", "-", "--report", "-"], 2, "same output"),
        (["--method", "wkmc-ann"], 1, "missing.txt"),
    ],
)
def test_wrong_use_is_named(cli, tmp_path, arguments, status, message):
    assert message in cli("benchmark", tmp_path / "missing.txt", *arguments, status=status).stderr
