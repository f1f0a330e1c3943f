"""The detector of the class dga: a host that tries many made-up domains. docs/tunnels.md describes it.

An episode is about one client. Each new, unpopular domain adds to its score or takes from it.
"""

import re
from functools import partial

import numpy as np

from ids_daemon.decode.names.events import LISTED_SUFFIX, Kind
from ids_daemon.decode.octets import be32
from ids_daemon.decode.records import SECOND, Record
from ids_daemon.detectors.base import Detector, EventFindings, Occurrence, Setup
from ids_daemon.detectors.episodes import (
    add_score,
    count_one,
    duration_of,
    ensure_episode,
    episode_type,
    host_key,
    is_due,
    is_fresh,
    note_report,
    occurrence_of,
    reported_episodes,
    running_episode,
    times_of,
)
from ids_daemon.detectors.look_ups import (
    AAAA,
    COUNTED,
    LONG,
    MX,
    NO_SUCH_NAME,
    OPEN,
    TXT,
    UNKNOWN,
    A,
    LookUps,
    comes_from_resolver,
    is_look_up,
    is_popular,
    is_stranger,
    label_end,
    new_look_ups,
    note_server,
    repeats_another,
    resolver_note,
    set_state,
    state_of,
)
from ids_daemon.detectors.typos import is_typo
from ids_daemon.flows.table import Step
from ids_daemon.inventory.memory import Memory, new_memory
from ids_daemon.inventory.naming import name_text
from ids_daemon.jit import inlined, kernel, subroutine
from ids_daemon.lookup import mix
from ids_daemon.model.manifest import BEHAVIOURS, DGA
from ids_daemon.model.spelling import looks_random
from ids_daemon.text import counted

# The score is in domains that both look random and do not exist.
_NEEDED, _MOST, _LEAK = 10, 15, 3 / 3_600
_RANDOM, _WORD = 0.3, -0.2  # For the question. The rest is for its response, which may be out of view.
_RANDOM_FAILS, _WORD_FAILS, _WORD_RESOLVES = 0.7, 0.6, -0.2
_POPULAR_FAILS, _MAIL = -0.4, -1
_LONGEST_HOST = 9  # Such as `www.`. If a longer name does not exist, that says little of its domain.
_ARPA, _PUNYCODE = int.from_bytes(b"arpa"), int.from_bytes(b"xn--")
_EXAMPLES, _SHOWN, _KEPT_NAME = 8, 3, 64
_PROBE, _PROBES_AT_ONCE = re.compile(rb"[a-z]{7,15}(\..+)"), 3
_ANSWER, _QUESTION, _FOR_MAIL = range(3)  # Each of these counts once for a domain.

_EPISODE = episode_type(
    ("random", "failed", "resolved_words", "from_resolver"),
    ("examples", "u1", (_EXAMPLES, _KEPT_NAME)),  # A ring of the latest domains, each padded with zeros.
)
_BLANK = np.zeros(1, _EPISODE)


class GeneratedNames(Detector):
    classes = (BEHAVIOURS[DGA],)
    by_rule = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.memories = {"generated_names": new_memory(-(-len(setup.inventory.tables.hosts.entries) // 4), _EPISODE)}
        self._look_ups = new_look_ups(setup)

    def detect_events(self, step: Step) -> EventFindings | None:
        (events, text, _), scale = step.names, float(self.setup.evidence_factor(DGA))
        gather = partial(_gather, self.memories["generated_names"], self._look_ups, events, text, step.first, scale)
        return self.behaviour_findings(step, list(map(_occurrence, reported_episodes(gather, len(events), _EPISODE))))

    def reset(self) -> None:
        self._look_ups.clear()


def _occurrence(episode: Record) -> Occurrence:
    count, failed, random = (int(episode[name]) for name in ("count", "failed", "random"))
    latest = range(count - 1, max(count - _EXAMPLES, 0) - 1, -1)
    examples = [episode["examples"][number % _EXAMPLES].tobytes().rstrip(b"\0") for number in latest]
    summary = (
        f"tried {counted(count, 'unknown domain')} in {duration_of(episode)}, "
        f"such as {', '.join(map(name_text, examples[:_SHOWN]))}; {failed:,} do not exist, and {random:,} look random"
    )
    summary += resolver_note(episode)
    measures = {name: episode[name] / count for name in ("random", "failed", "resolved_words")}
    measures |= {"typos": np.mean(list(map(is_typo, examples))), "probes": _are_probes(examples, times_of(episode))}
    return occurrence_of(episode, "domains", measures, summary=summary, packets=count, failed=failed)


def _are_probes(examples: list[bytes], times: list[int]) -> bool:
    """Chromium asks for three random names at once. The search suffix that is appended may be a real one."""
    suffixes = {match and match[1] for match in map(_PROBE.fullmatch, examples)}
    bursts = np.diff([0, *(np.flatnonzero(np.diff(times) > SECOND) + 1)])  # The last may not be over.
    return len(suffixes) == 1 and None not in suffixes and len(bursts) > 0 and np.median(bursts) == _PROBES_AT_ONCE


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
        if not (asks or event["kind"] == Kind.RESPONSE.value) or not is_look_up(event):
            continue
        if asks:
            note_server(look_ups, event)
        named_alone = event["flags"] & LISTED_SUFFIX != 0 and event["domain_at"] <= _LONGEST_HOST
        if not named_alone or event["record_type"] not in (A, AAAA, MX, TXT):
            continue
        domain = text[event["name_at"] + event["domain_at"] : event["name_at"] + event["name_length"]]
        if asks:
            place = _note_question(memory, look_ups, event, domain, _MOST * scale)
        else:
            place = _note_response(memory, look_ups, event, domain, _MOST * scale)
        if place >= 0 and is_due(memory.records[place], _NEEDED * scale, event["time"]):
            note_report(memory.records[place], event, 0 if asks else 1, event["time"], event["position"] + 1 - first)
            reports[count], count = memory.records[place], count + 1
    return done, count


@subroutine
def _note_question(memory: Memory, look_ups: LookUps, event: Record, domain: np.ndarray, most: float) -> int:
    """Returns the place of an episode that may now be due, or -1."""
    if is_popular(look_ups, event) or not _may_be_made_up(domain) or is_stranger(look_ups.home, event["address"][0]):
        return -1
    if repeats_another(look_ups, event, event["domain_hash"]):
        return -1
    host = host_key(event["zone"], event["address"][0])
    question, label = _question_key(host, event), domain[: label_end(domain, 0)]
    if (len(label) > 4 and be32(label, 0) == _PUNYCODE) or not looks_random(look_ups.spelling, label):
        set_state(look_ups, question, OPEN)
        _excuse(memory, host, event, _QUESTION, _WORD)
        return -1
    if _is_for_mail(event):
        _excuse(memory, host, event, _FOR_MAIL, _MAIL)
        return -1
    place = ensure_episode(memory, _BLANK, host, event["time"], _LEAK)
    if place < 0 or not _is_first(memory.records[place], event, _QUESTION):
        return -1
    episode = memory.records[place]
    _count_domain(episode, domain, event["time"], comes_from_resolver(look_ups, event, 0))
    episode["random"] += 1
    add_score(episode, _RANDOM, most)
    set_state(look_ups, question, COUNTED)
    return place


@subroutine
def _note_response(memory: Memory, look_ups: LookUps, event: Record, domain: np.ndarray, most: float) -> int:
    host, time = host_key(event["zone"], event["address"][1]), event["time"]
    question, failed = _question_key(host, event), event["rcode"] == NO_SUCH_NAME
    state, place = state_of(look_ups, question), -1
    if state == UNKNOWN:
        if failed and is_popular(look_ups, event):  # The resolver filters, or has lost its uplink.
            _excuse(memory, host, event, _ANSWER, _POPULAR_FAILS)
        return -1
    if event["rcode"] and not failed:
        return -1
    set_state(look_ups, question, UNKNOWN)
    if _is_for_mail(event):
        if failed:
            _excuse(memory, host, event, _FOR_MAIL, _MAIL)
    elif not failed:
        place = _excuse(memory, host, event, _ANSWER, _WORD_RESOLVES) if state == OPEN else -1
        if place >= 0:
            memory.records[place]["resolved_words"] += 1
        return -1
    elif state == COUNTED:
        place = running_episode(memory, host, time, _LEAK)
    else:
        place = ensure_episode(memory, _BLANK, host, time, _LEAK)
        if place < 0 or not _is_first(memory.records[place], event, _ANSWER):
            return -1
        _count_domain(memory.records[place], domain, time, comes_from_resolver(look_ups, event, 1))
    if place >= 0:
        memory.records[place]["failed"] += 1
        add_score(memory.records[place], _RANDOM_FAILS if state == COUNTED else _WORD_FAILS, most)
    return place


@subroutine
def _excuse(memory: Memory, host: np.uint64, event: Record, occasion: int, weight: float) -> int:
    """Lower the host's score, once for each domain. Returns the episode's place if it did."""
    place = running_episode(memory, host, event["time"], _LEAK)
    if place < 0 or not _is_first(memory.records[place], event, occasion):
        return -1
    memory.records[place]["score"] += weight
    return place


@inlined
def _is_first(episode: Record, event: Record, occasion: int) -> bool:
    return is_fresh(episode, mix(event["domain_hash"], occasion))


@inlined
def _count_domain(episode: Record, domain: np.ndarray, time: int, from_resolver: bool) -> None:
    example = episode["examples"][episode["count"] % _EXAMPLES]
    for at in range(_KEPT_NAME):
        example[at] = domain[at] if at < len(domain) else 0
    episode["from_resolver"] += from_resolver
    count_one(episode, time)


@inlined
def _may_be_made_up(domain: np.ndarray) -> bool:
    """Nobody can register a name under `arpa`, and a very long label is a tunnel's data."""
    size = label_end(domain, 0)
    return size < min(len(domain), LONG) and not (len(domain) > 4 and be32(domain, len(domain) - 4) == _ARPA)


@inlined
def _is_for_mail(event: Record) -> bool:
    """A mail server checks the made-up domains of spam. Malware asks for addresses."""
    return event["record_type"] in (MX, TXT)


@inlined
def _question_key(host: np.uint64, event: Record) -> np.uint64:
    return mix(host + np.uint64(_is_for_mail(event)), event["domain_hash"])
