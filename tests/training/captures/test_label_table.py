import pytest

from ids_daemon.decode.records import SECOND
from ids_daemon.errors import UserError
from ids_daemon.training.captures.label_table import read_label_tables
from tests.traffic import CLIENT, EPOCH, SERVER, connection, pcap

MINUTE = 60 * SECOND
HEADER = "file,class,attackers,victims,start,end,timezone,clock"


@pytest.fixture
def read(tmp_path):
    """The capture holds one connection, at 17:30:20 UTC on 5 July 2017."""
    (tmp_path / "day").mkdir()
    (tmp_path / "day/a.pcap").write_bytes(pcap(connection(20 * SECOND)))

    def attacks(text):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        (capture,) = read_label_tables([tmp_path / "labels.csv"])
        return capture.attacks

    return attacks


@pytest.mark.parametrize(
    "times",
    [
        "2017-07-05 17:30,2017-07-05 17:30,,",
        "2017-07-05T14:30-03:00,2017-07-05T17:30Z,Asia/Tokyo,",
        "2017-07-05 14:30 UTC-3,2017-07-05 17:30 UTC,,",
        "05.07.2017 23:00,July 5 2017 23:00,+05:30,24",
        "2017-07-05 2:30,2017-07-05 2:30,America/Halifax,12",
        "2:30,2:30,UTC-3,12",
        "2:30 p.m.,2:30 PM,-03:00,",
        "7:30 AM,7:30 am,-10,12",
        "10:30,10:30,-7,12",
        "1499275800,1499275859.999999,,",
    ],
)
def test_ways_to_write_one_minute(read, caplog, times):
    (attack,) = read(f"{HEADER}\nday/a.pcap,scan,{CLIENT},{SERVER},{times}\n")
    assert (attack.start, attack.end) == (EPOCH, pytest.approx(EPOCH + MINUTE - 1, abs=1))
    assert not caplog.text


def test_reversed_endpoints_are_matched_and_told(read, caplog):
    (attack,) = read(f"{HEADER}\nday/a.pcap,scan,{SERVER},{CLIENT},2:30,2:30,America/Halifax,12\n")
    assert (CLIENT in attack.attackers, SERVER in attack.attackers) == (True, False)
    assert "line 2: only its victims open flows" in caplog.text


@pytest.mark.parametrize("row", [f"{CLIENT},{SERVER},2:30,2:30", "198.51.100.0/24,*"])
def test_a_row_that_matches_nothing_is_reported(read, caplog, row):
    assert len(read(f"{HEADER}\nday/a.pcap,scan,{CLIENT}\nday/a.pcap,flood,{row}\n")) == 2
    assert [message.split(", ")[1].split(";")[0] for message in caplog.messages] == ["line 3 matches no flow"]


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffMy labels\r\n\r\n File ; CLASS ; Attackers \r\nday\\a.pcap; Scan ;{CLIENT}\r\n;;\r\n",
        f"Filename\tLabel\tAttacker IP\nday/a.pcap\tscan\t{CLIENT}\nFilename\tLabel\tAttacker IP\n",
        f'file,class,attacker\nday/a.pcap,scan,"{CLIENT}, 2001:db8::/32"\nday/a.pcap,BENIGN\n',
    ],
)
def test_tables_as_people_save_them(read, text):
    (attack,) = read(text)
    assert (attack.label, CLIENT in attack.attackers, SERVER in attack.attackers) == ("scan", True, False)


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("b.pcap,scan", "there is no capture"),
        ("day/a.pcap,", "class is empty"),
        ("day/a.pcap,scan,attacker.example", "attacker.example"),
        ("day/a.pcap,scan,,,05/07/2017 14:30", "could be swapped"),
        ("day/a.pcap,scan,,,soon", "is not a time"),
        ("day/a.pcap,scan,,,12.5", "is not a time"),
        ("day/a.pcap,scan,,,14:30 ADT", "no known time zone"),
        ("day/a.pcap,scan,,,14:30,,Mars", "no known time zone"),
        ("day/a.pcap,scan,,,14:30,,+99:00", "a day or more"),
        ("day/a.pcap,scan,,,14:30 +99:00", "a day or more"),
        (f"day/a.pcap,scan,,,14:30 {'9' * 32}h", "is not a time"),
        ("day/a.pcap,scan,,,11:30,1:30", "end is before the start"),
        ("day/a.pcap,scan,,,11:30,,,10", "write 12 or 24"),
    ],
)
def test_a_row_that_cannot_be_trusted_is_refused(read, row, fault):
    with pytest.raises(UserError, match=f"line 2: .*{fault}"):
        read(f"{HEADER}\n{row}\n")


def test_a_fault_of_ours_is_not_blamed_on_the_table(read, monkeypatch):
    monkeypatch.setattr("ids_daemon.sources.file.CaptureFile.first_time", lambda self: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        read(f"{HEADER}\nday/a.pcap,scan,,,14:30\n")
