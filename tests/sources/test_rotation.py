from ids_daemon.sources import rotation
from ids_daemon.sources.rotation import Part, Series


def test_the_next_of_many_tiny_files_is_found_without_comparing_them_all(monkeypatch):
    compared = []
    monkeypatch.setattr(rotation, "_shared_words", lambda one, other: compared.append(other) or 0)
    first, *waiting = (Part(f"part{number}.pcap", "", 1_000 * number) for number in range(5_000))
    assert Series([]).successor(waiting, first, 999) == 0
    assert len(compared) < 100
