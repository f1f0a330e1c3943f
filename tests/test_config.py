import re

import msgspec
import pytest
import yaml

from ids_daemon.config import Config, Network, load_config
from ids_daemon.errors import UserError
from ids_daemon.files import packaged

SHIPPED = packaged("config/ids-daemon.yaml")


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "my.yaml")

    return from_text


def test_the_shipped_file_sets_nothing_and_shows_every_default():
    assert load_config(SHIPPED) == Config()
    assert not any(yaml.safe_load(SHIPPED.read_text()).values())
    assert yaml.safe_load(re.sub(r"(?m)^( *)#(?=\w)", r"\1", SHIPPED.read_text())) == msgspec.to_builtins(Config())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_their_key_needs(load, encoding):
    text = """---
capture: {interfaces: 0123, promiscuous: no}
detection:
  home_networks: [10.1.2.3/8, "2001:db8::1"]
  sensitivity: {scan: off}
syslog:
sensor_name: Zürich
flows: {capacity: 1_000_000}
"""
    config = load(text.replace("\n", "\r\n"), encoding)
    assert (config.capture.interfaces, config.capture.promiscuous) == (["0123"], False)
    assert config.detection.home_networks == [Network("10.0.0.0/8"), Network("2001:db8::1/128")]
    assert (config.detection.sensitivity, config.host, config.flows.capacity) == ({"scan": "off"}, "Zürich", 10**6)


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "---\n"])
def test_an_empty_file_is_the_defaults(load, text):
    assert load(text) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("capture:\n  interface: eth0", "line 2: capture.interface: unknown key; did you mean interfaces?"),
        ("\nzzz: 1", "line 2: zzz: unknown key; the keys here are capture, "),
        ("eve: {}\nmodel: a\neve: {}", "line 3: eve: already set on line 1"),
        ("flows:\n\n  capacity: many", "line 3: flows.capacity: expected a whole number"),
        ("flows:\n  capacity: 1", "line 2: flows.capacity: expected a whole number >= 64"),
        ("flows:\n  capacity:", "line 2: flows.capacity: the value is missing"),
        ("store:\n  keep_days: nan", "line 2: store.keep_days: expected a number"),
        ("eve:\n  flows: maybe", "line 2: eve.flows: expected true or false"),
        ("eve:\n  min_severity: 1", "line 2: eve.min_severity: expected one of high, medium, low, info"),
        ("eve:\n  flows: true\n  budget_mb: 1", "line 3: eve: budget_mb must be at least twice rotate_mb"),
        ("detection:\n  home_networks:\n  - 10.0.0.0/8\n  - 10.0.0.300", "line 4: detection.home_networks: '10.0"),
        ("metrics:\n  enabled: true\n  address: 9477", "line 3: metrics: the address must be HOST:PORT"),
        ("capture:\n  interfaces: [eth0, any]", "line 2: capture: the interfaces overlap"),
        ("detection:\n  allow:\n  - {attacker: 10.0.0.5}", "line 3: detection.allow.reason: this key is required"),
        ("model: [a, b]", "line 1: model: expected a single value"),
        ("model:default", "line 1: expected lines of `key: value`"),
        ("capture:\n\tfilter: tcp", "line 2: not valid YAML"),
        ("model: a\n---\nmodel: b", "line 2: not valid YAML"),
        ("model: !!python/object/apply:os.getpid []", "line 1: model: YAML tags are not supported"),
        ("model: \0", "is not plain Unicode text"),
        ('sensor_name: "\\ud800"', "line 1: sensor_name: "),
        pytest.param("model: " + "[" * 100_000, "nested more than 16 deep", id="deep"),
        pytest.param("#" * (2 << 20), "larger than 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_named_in_one_line(load, text, message):
    with pytest.raises(UserError) as error:
        load(text)
    assert message in str(error.value)
    assert "my.yaml" in str(error.value) and "\n" not in str(error.value)


def test_aliases_are_never_expanded_beyond_what_a_key_takes(load):
    levels = [f"&a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(12)]
    for bomb in (f"[&a0 x, {', '.join(levels)}]", "&self [*self]"):
        with pytest.raises(UserError, match="expected a single value"):
            load(f"capture:\n  interfaces: {bomb}")


@pytest.mark.parametrize(
    "lines",
    [
        "url: ftp://example.org/SECRET",
        "url: https://user:SECRET@example.org/",
        "url: 'https://example.org/SECRET",
        'headers: {Authorization: "SECRET\\r\\nHost: other"}',
        "headers: Authorization SECRET",
    ],
)
def test_errors_do_not_quote_secrets(load, lines):
    with pytest.raises(UserError) as error:
        load(f"webhook:\n  {lines}")
    assert "SECRET" not in str(error.value)
