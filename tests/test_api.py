import re
from pathlib import Path

import pytest

from ids_daemon import api
from ids_daemon.files import packaged

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text()
SAMPLE = packaged("sample.pcap.xz")


def test_the_documented_example_finds_the_scan(tmp_path, monkeypatch, capsys, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "traffic.pcap").symlink_to(SAMPLE)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("scan 192.168.1.66 ")
    assert "192.168.1.66" in cli("replay", "traffic.pcap", "--model", "mine.model").stdout


def test_every_public_name_is_documented():
    assert [name for name in api.__all__ if not re.search(rf"`{name}\b", PAGE)] == []


def test_categories_become_the_indices_that_models_use():
    flows = api.read_flows(SAMPLE, "kdd")
    data = api.dataset_of(flows, ["normal"] * len(flows), "kdd")
    place = data.names.index("flag")
    assert [data.features[place].categories[int(code)] for code in data.rows[:, place]] == flows["flag"].to_list()


def test_mistakes_are_user_errors():
    flows = api.read_flows(SAMPLE)
    for call, cause in (
        (lambda: api.read_flows(SAMPLE, "netflow"), "no feature set netflow"),
        (lambda: api.dataset_of(flows, ["normal"]), "1 labels"),
        (lambda: api.dataset_of(flows, [], "cic"), "lacks the cic column"),
        (lambda: api.find_incidents("missing.pcap"), "missing.pcap"),
    ):
        with pytest.raises(api.UserError, match=cause):
            call()
