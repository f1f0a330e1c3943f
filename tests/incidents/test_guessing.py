import struct

import pytest

from tests.attacks import ATTACKER, VICTIM, at
from tests.decode.names import messages
from tests.incidents.sessions import RIGHT_PASSWORD, SSH_START, WRONG_PASSWORD, alerts, closed, session

STRANGER = "203.0.113.7"


def smb(status):
    return b"\0\0\0\x49\xfeSMB" + struct.pack("<HHIH", 64, 0, status, 1) + bytes(59)


# The port, what comes before the password, a refusal, and an acceptance.
SERVICES = {
    "ftp": (21, (0, b"220 ready\r\n"), b"530 Login incorrect.\r\n", b"230 Welcome.\r\n"),
    "smtp": (587, (0, b"220 mail\r\n"), b"535 5.7.8 Error\r\n", b"235 2.7.0 Accepted\r\n"),
    "http": (8_123, (), b"HTTP/1.1 401 Unauthorized\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"),
    "pop3": (110, (0, b"+OK ready\r\n"), b"-ERR [AUTH] failed\r\n", b"+OK Logged in.\r\n"),
    "imap": (143, (0, b"* OK ready\r\n"), b"a7 NO [AUTHENTICATIONFAILED]\r\n", b"a7 OK LOGIN completed\r\n"),
    "smb": (445, (200, 280), smb(0xC000006D), smb(0)),
    "mysql": (3_306, (0, 90), b"\x30\0\0\2\xff\x15\x04#28000", b"\7\0\0\2\0\0\0\2\0\0\0"),
    "postgresql": (5_432, (8, 1), b"E\0\0\0\x60SFATAL\0VFATAL\0C28P01\0", b"R\0\0\0\x08\0\0\0\0"),
    "redis": (6_379, (), b"-WRONGPASS invalid\r\n", b":1\r\n"),
}


def tries(service, count, gap=20, accepted=False, start=0, sizes=7, **ends):
    port, opening, refusal, acceptance = SERVICES[service]
    answer = acceptance if accepted else refusal
    return [
        frame
        for number in range(count)
        for frame in session(start + gap * number, *opening, 30 + number % sizes, answer, port=port, **ends)
    ]


def ssh(time, *rest, **ends):
    return session(time, *SSH_START, *rest, **ends)


def ssh_guesses(count, start=0, gap=3, **ends):
    return [frame for number in range(count) for frame in ssh(start + gap * number, *WRONG_PASSWORD, **ends)]


@pytest.mark.parametrize("service", SERVICES)
def test_slow_guessing_is_found_by_its_status_codes_and_a_success_pages_from_anywhere(service):
    guesses = tries(service, 15, client=STRANGER)
    (failed,) = closed(guesses)
    assert (failed.label, failed.outcome, failed.flows, failed.severity) == ("brute-force", "failed", 15, 4)
    found = alerts(guesses, tries(service, 1, accepted=True, start=300, client=STRANGER))
    assert [(one.status, one.alert_number, one.severity, one.outcome) for one in found] == [
        ("opened", 1, 4, "failed"),
        ("escalated", 2, 1, "succeeded"),
    ]
    assert found[0].incident_id == found[1].incident_id


@pytest.mark.parametrize("service", sorted(SERVICES.keys() - {"http"}))
def test_logins_that_succeed_are_no_guessing_however_many(service):
    assert not alerts(tries(service, 200, gap=0.3, accepted=True))


def test_a_client_that_is_challenged_before_each_request_is_not_guessing():
    assert not alerts(tries("http", 100, gap=2), tries("http", 100, gap=2, accepted=True, start=0.1))


def test_a_stored_password_that_is_out_of_date_is_told_quietly():
    (alert,) = alerts(tries("http", 40, sizes=1))
    assert alert.severity == 3 and "out of date" in alert.explanation


@pytest.mark.parametrize("login", [RIGHT_PASSWORD, (140, 100, 300, 36, 112, 400)], ids=["short answer", "large answer"])
def test_the_shape_of_an_ssh_session_shows_its_login(login):
    assert not alerts([frame for number in range(80) for frame in ssh(number, *login)])
    (incident,) = closed(ssh_guesses(12), ssh(40, *login))
    assert incident.outcome == "succeeded"


def test_someone_elses_login_is_no_success():
    (incident,) = closed(ssh_guesses(20), ssh(30, *RIGHT_PASSWORD, client="10.0.0.7"))
    assert incident.outcome == "failed"


def test_a_legal_notice_before_the_login_is_no_success():
    with_notice = (*SSH_START[:-1], 700, 0, 76, *WRONG_PASSWORD)
    (incident,) = closed([frame for number in range(20) for frame in session(3 * number, *with_notice)])
    assert incident.outcome != "succeeded"


def test_a_spray_over_servers_is_one_incident_with_all_its_victims():
    spray = [frame for number in range(30) for frame in ssh(number, *WRONG_PASSWORD, server=f"10.0.1.{number + 1}")]
    (incident,) = closed(spray)
    assert (incident.label, incident.victims, incident.alert_number) == ("brute-force", 30, 1)
    assert incident.extent.victims == ["10.0.1.1-10.0.1.30"]


def test_guessing_from_a_new_address_of_one_prefix_each_time_is_one_incident():
    ends = [{"client": f"2001:db8:0:1::{number + 1:x}", "server": "fd00::10"} for number in range(25)]
    (incident,) = closed([frame for number, end in enumerate(ends) for frame in ssh(number, *WRONG_PASSWORD, **end)])
    assert (incident.flows, incident.sources) == (25, 25)


def test_guessing_inside_one_flow_is_found():
    frames = []
    for number in range(200):
        question = messages.udp(bytes(400 + number % 9), 5_071, 5_060, src=ATTACKER, dst=VICTIM)
        answer = messages.udp(b"SIP/2.0 403 Forbidden\r\n", 5_060, 5_071, src=VICTIM, dst=ATTACKER)
        frames += [(at(number / 10), question), (at(number / 10 + 0.01), answer)]
    (incident,) = closed(frames)
    assert (incident.label, incident.flows, incident.severity) == ("brute-force", 1, 1)


def test_each_new_victim_alerts_once_but_never_more_than_three_times_in_ten_minutes():
    victims = [f"10.0.1.{number}" for number in range(1, 7)]
    slowly = alerts(*(ssh_guesses(12, 700 * turn, server=victim) for turn, victim in enumerate(victims)))
    assert [(alert.flow.dest_ip, alert.alert_number) for alert in slowly] == list(
        zip(victims, range(1, 7), strict=True)
    )
    quickly = alerts(*(ssh_guesses(12, 60 * turn, server=victim) for turn, victim in enumerate(victims)))
    assert [alert.flow.dest_ip for alert in quickly] == victims[:3]


def test_the_third_alert_is_kept_for_a_success():
    guesses = [ssh_guesses(12, 60 * turn, client=STRANGER, server=f"10.0.1.{turn + 1}") for turn in range(5)]
    found = alerts(*guesses, ssh(300, *RIGHT_PASSWORD, client=STRANGER, server="10.0.1.5"))
    assert [alert.severity for alert in found] == [4, 4, 1]


def test_a_public_page_after_refusals_is_no_success():
    page = session(300, 400, SERVICES["http"][3], client=STRANGER, port=8_123)
    (incident,) = closed(tries("http", 15, client=STRANGER), page)
    assert (incident.outcome, incident.severity) == ("unknown", 4)


def test_a_polite_goodbye_does_not_undo_a_refusal():
    turns = SERVICES["redis"][2], b"QUIT\r\n", b"+OK\r\n"
    (incident,) = closed([f for n in range(15) for f in session(20 * n, 30 + n % 7, *turns, port=6_379)])
    assert incident.outcome == "failed"
