"""Tunnels in DNS. An episode is one client's new, encoded names under one domain, and the data in their answers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ids_daemon.decode.names.domains import registered_domain
from ids_daemon.decode.names.events import LISTED_SUFFIX, POLICY, Kind
from ids_daemon.decode.records import SECOND, Record
from ids_daemon.detectors.base import Occurrence
from ids_daemon.detectors.episodes import (
    add_score,
    count_one,
    duration_of,
    ensure_episode,
    episode_type,
    has_seen,
    host_key,
    is_due,
    is_fresh,
    note_report,
    occurrence_of,
    reported_episodes,
    running_episode,
)
from ids_daemon.detectors.look_ups import (
    ANSWERED,
    CNAME,
    COUNTED,
    LONG,
    MX,
    NO_SUCH_NAME,
    OPEN,
    SRV,
    TXT,
    UNKNOWN,
    LookUps,
    comes_from_resolver,
    is_look_up,
    is_popular,
    is_stranger,
    note_server,
    repeats_another,
    resolver_note,
    set_state,
    state_of,
)
from ids_daemon.detectors.tunnel.names import (
    CARRIER,
    ORDINARY,
    SHORTEST_LABEL,
    SIGNATURE,
    has_domain,
    is_like_a_probe,
    measure_name,
    role_of,
    shared_ends,
)
from ids_daemon.flows.table import Step
from ids_daemon.inventory.memory import Memory
from ids_daemon.inventory.naming import name_text
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import mix
from ids_daemon.text import counted

# The score is in characters of names and bytes of answers.
_NEEDED, _MOST, _LEAK = 800, 3_200, 0.25
_NEEDED_LOOK_UPS = 8
_CARRIER_WEIGHT = 2
_RELAY_WEIGHT = 8  # A resolver that minimises its questions asks for several parts of each name that it passes on.
_ANSWER_WAIT = 3 * SECOND
_FRAMING, _SHORTEST_DATA = 30, 32  # A response has so many bytes beside its name and data, and this much of data.
_DIGEST_LENGTHS, _MOST_BESIDE_DIGEST = (26, 32, 36, 40, 52), 80  # MD5, SHA-1, SHA-256 and UUIDs, in base 16 or 32.
_VERDICT_NETWORKS = (0, 127)
_IPV4_BYTES, _IPV6_BYTES = 4, 16
_KEPT_NAME = 256
_VISIT = 1

DNS_EPISODE = episode_type(
    (
        "sent",  # Encoded characters, without what each name shares with the one before.
        "received",  # Bytes in the answers of carrier types.
        "answer_only",  # This and the next ten count look-ups. Here the name was plain or old, and the answer new.
        "text",
        "rare_types",  # The carriers other than TXT.
        "digests",  # The longest label is as long as a hash.
        "from_resolver",
        "answered",
        "failed",
        "verdicts",  # The answer was an address that only stands for a code, such as 127.0.0.2.
        "resolved",
        "moved",  # It resolved to another address than the one before.
        "visits",  # The client then connected to the name.
        "name_length",
        "shared",  # How many bytes all the names have in common at their end.
    ),
    ("answer", "u8"),
    ("has_domain", "?"),
    ("popular", "?"),
    ("name", "u1", _KEPT_NAME),  # The end of the latest.
)
_BLANK = np.zeros(1, DNS_EPISODE)


def dns_tunnels(memory: Memory, look_ups: LookUps, step: Step, scale: float) -> Iterator[Occurrence]:
    gather = partial(_gather, memory, look_ups, step.names.events, step.names.text, step.first, scale)
    return map(_occurrence, reported_episodes(gather, len(step.names.events), DNS_EPISODE))


def _occurrence(episode: Record) -> Occurrence:
    count, sent, received = (int(episode[name]) for name in ("count", "sent", "received"))
    suffix, domain = _suffix_and_domain(episode)
    under = f"under {suffix}" if suffix else "with no domain"
    carried = [f"{sent:,} encoded characters in the names"] * bool(sent)
    carried += [f"{counted(received, 'byte')} in the answers"] * bool(received)
    summary = f"{counted(count, 'look-up')} {under} in {duration_of(episode)} carried {' and '.join(carried)}"
    summary += resolver_note(episode)
    shares = ("text", "rare_types", "digests", "from_resolver", "failed", "verdicts", "resolved", "moved", "visits")
    measures = {name: episode[name] / count for name in (*shares, "answer_only", "sent", "received")}
    return occurrence_of(
        episode,
        domain if domain and episode["has_domain"] else "DNS",
        measures | {"popular": episode["popular"], "one_name": episode["shared"] >= episode["name_length"]},
        summary=summary,
        packets=count,
        payload_bytes=sent + received,
        failed=int(episode["failed"]),
        name=suffix,
        domain=domain,
    )


def _suffix_and_domain(episode: Record) -> tuple[str | None, str | None]:
    """The labels that all the names end in, and their registered domain. The data itself goes into no alert."""
    name = episode["name"][: episode["name_length"]].tobytes()
    suffix = name if episode["shared"] >= len(name) else name[len(name) - episode["shared"] :].partition(b".")[2]
    if episode["has_domain"]:
        suffix = max(suffix, registered_domain(name), key=len)
    return (name_text(suffix), name_text(registered_domain(suffix))) if b"." in suffix else (None, None)


@kernel
def _gather(
    memory: Memory,
    look_ups: LookUps,
    events: np.ndarray,
    text: np.ndarray,
    first: int,
    scale: float,
    done: int,
    reports: np.ndarray,
) -> tuple[int, int]:
    count = 0
    while done < len(events) and count < len(reports):
        event, done = events[done], done + 1
        asks = event["kind"] == Kind.QUESTION.value
        if asks and is_look_up(event):
            note_server(look_ups, event)
        if _is_too_plain(event):
            continue
        name = text[event["name_at"] : event["name_at"] + event["name_length"]]
        place = _take_in(memory, look_ups, event, name, scale)
        if place >= 0 and _is_ready(memory.records[place], event["time"], scale):
            note_report(memory.records[place], event, 0 if asks else 1, event["time"], event["position"] + 1 - first)
            reports[count], count = memory.records[place], count + 1
    return done, count


@inlined
def _is_too_plain(event: Record) -> bool:
    """Most events end here."""
    if event["name_length"] >= LONG:
        return False
    has_room = event["flags"] & LISTED_SUFFIX != 0 and event["domain_at"] > SHORTEST_LABEL
    return not has_room and role_of(event) == ORDINARY


@inlined
def _is_ready(episode: Record, time: int, scale: float) -> bool:
    """The answers tell much, so a burst of questions waits for them. A domain's SPF records may be ten."""
    enough = episode["count"] - episode["answer_only"] / 2 >= _NEEDED_LOOK_UPS * scale
    heard = 2 * episode["answered"] >= episode["count"] or abs(time - episode["start"]) >= _ANSWER_WAIT
    return enough and heard and is_due(episode, _NEEDED * scale, time)


@inlined
def _take_in(memory: Memory, look_ups: LookUps, event: Record, name: np.ndarray, scale: float) -> int:
    """Returns the place of an episode that may now be due, or -1."""
    kind = event["kind"]
    if kind in (Kind.HELLO.value, Kind.HTTP_HOST.value, Kind.HTTP_CONNECT.value):
        _note_visit(memory, event, name)
    elif is_look_up(event) and kind == Kind.QUESTION.value:
        return _note_question(memory, look_ups, event, name, _MOST * scale)
    elif is_look_up(event):
        state = state_of(look_ups, _question_key(event, 1))
        if kind == Kind.RESPONSE.value and state in (OPEN, COUNTED):
            return _note_response(memory, look_ups, event, name, state == COUNTED, _MOST * scale)
        if kind == Kind.ADDRESS.value and state == ANSWERED:
            _note_address(memory, look_ups, event, name, _MOST * scale)
    return -1


@subroutine
def _note_question(memory: Memory, look_ups: LookUps, event: Record, name: np.ndarray, most: float) -> int:
    role, in_domain = role_of(event), has_domain(event, name)
    host = name[: max(int(event["domain_at"]) - 1, 0)] if in_domain else name
    encoded, longest, familiar = measure_name(look_ups.spelling, host)
    if encoded < LONG:
        short_and_ordinary = role == ORDINARY and (not encoded or not in_domain or is_like_a_probe(host, encoded))
        if familiar or short_and_ordinary or (role == ORDINARY and is_popular(look_ups, event)):
            return -1
    if role == SIGNATURE or is_stranger(look_ups.home, event["address"][0]):
        return -1
    key, question, time = _episode_key(event, name, 0), _question_key(event, 0), event["time"]
    from_resolver = comes_from_resolver(look_ups, event, 0)
    if repeats_another(look_ups, event, event["name_hash"]):
        place = running_episode(memory, key, time, _LEAK) if from_resolver else -1
        if place >= 0:
            add_score(memory.records[place], -_RELAY_WEIGHT * len(name), most)
        return -1
    if role == CARRIER and state_of(look_ups, question) != COUNTED:
        set_state(look_ups, question, OPEN)
    place = ensure_episode(memory, _BLANK, key, time, _LEAK) if encoded else -1
    if place < 0 or not is_fresh(memory.records[place], event["name_hash"]):
        return -1
    episode = memory.records[place]
    sent = min(encoded, _count_look_up(episode, look_ups, event, name))
    episode["sent"] += sent
    episode["digests"] += longest in _DIGEST_LENGTHS and sent <= _MOST_BESIDE_DIGEST
    episode["from_resolver"] += from_resolver
    add_score(episode, sent * (_CARRIER_WEIGHT if role == CARRIER else 1), most)
    set_state(look_ups, question, COUNTED)
    return place


@subroutine
def _note_response(
    memory: Memory, look_ups: LookUps, event: Record, name: np.ndarray, was_counted: bool, most: float
) -> int:
    set_state(look_ups, _question_key(event, 1), ANSWERED if was_counted else UNKNOWN)
    has_data = role_of(event) == CARRIER and event["answers"] > 0 and not event["flags"] & POLICY
    data = max(int(event["size"]) - len(name) - _FRAMING, 0) if has_data else 0
    key = _episode_key(event, name, 1)
    if was_counted:
        place = running_episode(memory, key, event["time"], _LEAK)
    elif data >= _SHORTEST_DATA and event["record_type"] not in (CNAME, MX, SRV):  # Real ones answer plain names.
        place = ensure_episode(memory, _BLANK, key, event["time"], _LEAK)
    else:
        return -1
    if place < 0:
        return -1
    episode = memory.records[place]
    # A log has no digest of the answer, but an estimate of its size.
    is_new = data > 0 and is_fresh(episode, mix(event["name_hash"], event["data_digest"] or event["size"]))
    if not was_counted:
        if not is_new:
            return -1
        _count_look_up(episode, look_ups, event, name)
        episode["answer_only"] += 1
        episode["from_resolver"] += comes_from_resolver(look_ups, event, 1)
    episode["answered"] += 1
    episode["failed"] += event["rcode"] == NO_SUCH_NAME
    episode["received"] += data
    add_score(episode, data, most)
    return place


@subroutine
def _note_address(memory: Memory, look_ups: LookUps, event: Record, name: np.ndarray, most: float) -> None:
    """Only a name's first address counts. One that changes may be data itself."""
    set_state(look_ups, _question_key(event, 1), UNKNOWN)
    place = running_episode(memory, _episode_key(event, name, 1), event["time"], _LEAK)
    if place >= 0:
        episode, address = memory.records[place], event["subject"]
        is_verdict = address[0] == 0 and np.int64(address[1] >> np.uint64(24) & np.uint64(255)) in _VERDICT_NETWORKS
        episode["verdicts"] += is_verdict
        episode["resolved"] += not is_verdict
        if episode["answer"] != 0 and episode["answer"] != address[1]:
            episode["moved"] += 1
            add_score(episode, _IPV6_BYTES if address[0] else _IPV4_BYTES, most)
        episode["answer"] = address[1]


@subroutine
def _note_visit(memory: Memory, event: Record, name: np.ndarray) -> None:
    place = running_episode(memory, _episode_key(event, name, 0), event["time"], _LEAK)
    if place >= 0 and has_seen(memory.records[place], event["name_hash"]):
        memory.records[place]["visits"] += is_fresh(memory.records[place], mix(event["name_hash"], _VISIT))


@subroutine
def _count_look_up(episode: Record, look_ups: LookUps, event: Record, name: np.ndarray) -> int:
    """Returns how many characters the name has beside what it shares with the one before."""
    kept = name[max(len(name) - _KEPT_NAME, 0) :]
    start, end = shared_ends(kept, episode["name"][: episode["name_length"]])
    if not episode["count"]:
        episode["shared"], episode["has_domain"] = len(kept), has_domain(event, name)
        episode["popular"] = episode["has_domain"] and is_popular(look_ups, event)
    else:
        episode["shared"] = min(episode["shared"], end)
    for at in range(len(kept)):
        episode["name"][at] = kept[at]
    episode["name_length"] = len(kept)
    episode["text"] += event["record_type"] == TXT
    episode["rare_types"] += event["record_type"] != TXT and role_of(event) == CARRIER
    count_one(episode, event["time"])
    return max(len(name) - start - end, 1)


@inlined
def _episode_key(event: Record, name: np.ndarray, client: int) -> np.uint64:
    domain = event["domain_hash"] if has_domain(event, name) else np.uint64(0)
    return mix(host_key(event["zone"], event["address"][client]), domain)


@inlined
def _question_key(event: Record, client: int) -> np.uint64:
    return mix(host_key(event["zone"], event["address"][client]), event["name_hash"])
