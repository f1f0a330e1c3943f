import html
import os
import re

import pytest

from ids_daemon.app.times import now
from ids_daemon.console.inbox import PAGE_SIZE
from ids_daemon.decode.records import SECOND
from ids_daemon.detectors.behaviour import Behaviour
from ids_daemon.incidents.incident import Rate
from ids_daemon.inventory.known_host import HostName, KnownHost
from ids_daemon.model.site import Unusual
from ids_daemon.store.inventory import save_replayed_hosts
from ids_daemon.store.state import StateDirectory
from tests.app.test_report import Page
from tests.samples import HOSTILE, START, notice, tunnel

ONE = "000000000001"


def rows(client, path):
    page = client.get(path).text.partition('id="background"')[0]
    return [int(name, 16) for name in re.findall(r'id="row-(\w+)"', page)]


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("", [1, 3, 2]),
        ("background=1", [4]),
        ("severity=info", [1, 3, 2, 4]),
        ("severity=medium", [1, 3]),
        ("class=flood", [2]),
        ("host=10.0.0.0/8", [2, 4]),
        ("host=10.0.0.4", [4]),
        ("host=PRINT", [3]),
        ("since=1h", [3]),
        ("from=2023-11-14T22:13:22&until=2023-11-15", [2]),
        ("state=closed", []),
        ("verdict=none&state=all", [1, 3, 2]),
    ],
)
def test_the_filter_is_in_the_url(client, store, query, numbers):
    recent = notice(3, severity=2, last=now() - SECOND, start=now() - 9_000 * SECOND, src_name="printer")
    store.write([notice(2, "10.0.0.2", label="flood", severity=3), recent, notice(4, "10.0.0.4", severity=4)])
    assert rows(client, f"/?{query}") == numbers


@pytest.mark.parametrize(
    ("path", "status"),
    [
        *((f"/?{query}", 400) for query in ("since=x", "state=x", "severity=9", "after=1.x.y", "host=10.0.0.0/99")),
        *((path, 400) for path in ("/?class=%27", "/?verdict=flase", "/silences/new?victim=::1&class=scna")),
        *((f"/?{query}", 200) for query in ("host=%00%ff'", "class=beacon", "from=0001-01-01", "host=fe80::1%25a")),
        *((f"/silences/new?{query}", 400) for query in ("port=22", "victim=::1&port=99999", "attacker=gate")),
        *((path, 404) for path in ("/incidents/0", "/hosts/gate", "/incidents/..%2f/evidence.pcap", "/x")),
    ],
)
def test_odd_input_gets_a_page_that_explains(client, path, status):
    answer = client.get(path)
    assert answer.status_code == status and "Inbox" in answer.text


def test_later_pages_hold_the_rest_and_the_background_is_one_line(client, store):
    store.write([notice(number, severity=1 + number % 4) for number in range(2, 201)])
    seen, path = [], "/"
    assert "50 scans and guesses" in client.get(path).text
    while path:
        seen += rows(client, path)
        path = html.unescape("".join(re.findall(r'rel="next" href="([^"]+)"', client.get(path).text)))
    assert len(seen) == len(set(seen)) == 150 > PAGE_SIZE


def test_hostile_text_stays_text_on_every_page(client, store, tmp_path):
    known = KnownHost(addresses=["192.0.2.1"], names=[HostName(HOSTILE, "dhcp")], first_seen=0, last_seen=0)
    save_replayed_hosts(StateDirectory(tmp_path), [known])
    behaviour = Behaviour(topic="", summary=HOSTILE, start=0, count=2, packets=2, name=HOSTILE, domain=HOSTILE)
    texts = dict.fromkeys(("label", "explanation", "model", "src_name", "dest_name"), HOSTILE)
    drawn = {"rate": Rate(START, SECOND, [1]), "unusual": [Unusual(HOSTILE, 9, 1, HOSTILE)]}
    store.write([notice(origin={"host": HOSTILE}, **texts, **drawn), notice(2, behaviour=behaviour)])
    form = {"token": client.token, "incident": f"{ONE}:1", "attacker": "192.0.2.1", "class": HOSTILE, "expires": "1h"}
    for path in ("/preferences", "/decide", "/silences"):
        assert client.post(path, data=form | dict.fromkeys(("who", "note", "reason"), HOSTILE)).status_code == 303
    paths = ["/", f"/incidents/{ONE}", "/incidents/000000000002", "/hosts", "/hosts/192.0.2.1", "/silences"]
    for path in [*paths, f"/silences/new?incident={ONE}", "/?host=<script>alert(1)</script>%E2%80%AE"]:
        answer = client.get(path)
        page = Page(answer.data)
        assert answer.status_code == 200 and "alert(1)" in page.text and not {"\x1b", "\u202e"} & set(answer.text)
        assert [attributes for tag, attributes in page.tags if tag == "script"] == [
            {"src": "/static/console.js", "defer": None}
        ]
        places = [attributes[name] for _, attributes in page.tags for name in ("href", "src") if name in attributes]
        assert all(re.match("#|/(?!/)", place) for place in places)


def test_a_decision_on_a_page_that_is_out_of_date_is_not_taken(client, store):
    store.write([notice(status="escalated", alert_number=2)])
    form = {"token": client.token, "incident": f"{ONE}:1", "verdict": "false"}
    assert "escalated or expired" in client.post("/decide", data=form, follow_redirects=True).text
    assert rows(client, "/?verdict=none") == [1]


def test_a_damaged_inventory_or_store_is_explained(client, store, tmp_path):
    (tmp_path / "replayed-hosts.json").write_text("{")
    assert client.get(f"/incidents/{ONE}").status_code == 200
    store.close()
    (tmp_path / "incidents.db").write_text("rubbish" * 1_000)
    answer = client.get("/")
    assert answer.status_code == 503 and "is damaged" in answer.text


def test_a_tunnel_is_no_attack_on_its_resolver(client, store):
    store.write([tunnel(2)])
    page = client.get("/hosts/198.51.100.2").text
    assert page.count("sent to this host") == page.count("against this host") == 1


def test_next_new_goes_through_the_whole_inbox_without_a_decision(client, store):
    assert "Next new →" not in client.get(f"/incidents/{ONE}").text
    store.write([notice(2, severity=2), notice(3, severity=2)])
    walked = [ONE]
    for _ in range(3):
        walked += re.findall(r'/incidents/(\w+)" data-key="n"', client.get(f"/incidents/{walked[-1]}").text)
    assert list(map(int, walked)) == [1, 3, 2, 1]


def test_removing_a_silence_that_is_gone_is_no_error(client):
    answer = client.post("/silences/9c41d07e/remove", data={"token": client.token}, follow_redirects=True)
    assert answer.status_code == 200 and "already gone" in answer.text


@pytest.mark.parametrize("path", ["/decide?state=closed", "/decide", "/undo", "/silences", "/silences/9c41d07e/remove"])
def test_a_user_who_may_only_read_is_told_so(client, monkeypatch, path):
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    form = {"token": client.token, "incident": f"{ONE}:1", "action": "x", "victim": "::1", "expires": "1h"}
    answer = client.post(path, data=form | {"reason": "ours"} | ({"verdict": "false"} if path == "/decide" else {}))
    assert "is read-only for this user" in answer.text and rows(client, "/?verdict=none") == [1]


def test_the_classes_of_a_users_own_model_are_offered(client, store):
    store.write([notice(2, label="DDoS")])
    assert all('value="DDoS"' in client.get(path).text for path in (f"/incidents/{ONE}", "/silences/new"))
