"""The rows of a table as the name events that the decoder would give for their messages."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ids_daemon.arrays import joined_records
from ids_daemon.decode.flow_records import Records
from ids_daemon.decode.names.domains import index_names
from ids_daemon.decode.names.events import ITERATIVE, NAME_EVENT, NO_NAMES, Kind, Names, Via
from ids_daemon.sources.logs.fields import BROKEN, UNKNOWN, Ends, evaluated, numbers
from ids_daemon.sources.logs.texts import parse_addresses, spell_names

NAME_SERVICES = {53: Via.DNS, 5353: Via.MDNS, 5355: Via.LLMNR, 137: Via.NBNS}
_A, _PTR, _AAAA, _NETBIOS_ADDRESS, _ANY = 1, 12, 28, 32, 255
_DNS_HEADER, _QUESTION_FIELDS, _RECORD_FIELDS, _LABEL_ENDS, _NETBIOS_NAME = 12, 4, 12, 2, 32
_MOST_ANSWERS = 63  # With its response, as many events as a packet may give.
_ADDRESS_AS_NAME = r"(^|\.)[0-9]+\.?$|^.{0,5}:|^\["
_MULTICAST = r"^(22[4-9]\.|23[0-9]\.|[fF][fF][0-9a-fA-F]{2}:)"


class Events(NamedTuple):
    """How a log's columns give one name event for each row."""

    ends: Ends
    name: pl.Expr
    fields: dict[str, pl.Expr]
    """Numbers, by the name of their field. Null is 0."""
    subject: pl.Expr | None = None
    keep_case: bool = False

    def records(self, table: pl.DataFrame) -> Records:
        events, text, sound = self.arrays(table)
        return _indexed(events.compress(sound), text, sound)

    def arrays(self, table: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The events, the text of their names, and which rows are sound."""
        events = np.zeros(len(table), NAME_EVENT)
        sound = self.ends.fill(table, events)
        text, events["name_at"], events["name_length"] = spell_names(evaluated(table, self.name)[0], self.keep_case)
        for field, values in zip(self.fields, numbers(table, *self.fields.values()), strict=True):
            events[field] = _fitted(values, field)
        if self.subject is not None:
            events["subject"], _ = parse_addresses(evaluated(table, self.subject)[0])
        return events, text, sound


def hellos(ends: Ends, server_name: pl.Expr, via: Via = Via.TLS) -> Events:
    return Events(ends, _unless_address(server_name), {"kind": pl.lit(Kind.HELLO.value), "via": pl.lit(via.value)})


def requests(ends: Ends, method: pl.Expr, host: pl.Expr, target: pl.Expr) -> Events:
    connects = method == "CONNECT"
    name = pl.when(connects).then(pl.coalesce(target, host)).otherwise(host).str.strip_chars()
    kind = pl.when(connects).then(Kind.HTTP_CONNECT.value).otherwise(Kind.HTTP_HOST.value)
    return Events(ends, _unless_address(name.str.replace(":[^:]*$", "")), {"kind": kind, "via": pl.lit(Via.HTTP.value)})


class LookUps(NamedTuple):
    """How a log's columns give a question, its response, or both."""

    ends: Ends
    """From the client to the server."""
    name: pl.Expr
    id: pl.Expr
    record_type: pl.Expr
    asked: pl.Expr
    rcode: pl.Expr
    """Null if there is no response."""
    answers: pl.Expr
    """A list of texts, like the next of seconds."""
    lifetimes: pl.Expr
    delay: pl.Expr = UNKNOWN
    iterative: pl.Expr = UNKNOWN
    """Whether the question did not ask for recursion."""

    def records(self, table: pl.DataFrame) -> Records:
        fields = {"kind": pl.lit(Kind.QUESTION.value), "via": self._via(), "id": self.id}
        questions, text, sound = Events(self.ends, self.name, fields | {"record_type": self.record_type}).arrays(table)
        name_bytes = np.where(questions["via"] == Via.NBNS, _NETBIOS_NAME, questions["name_length"])
        questions["size"] = _DNS_HEADER + name_bytes + _LABEL_ENDS + _QUESTION_FIELDS

        to_group = self.ends.address[1].str.contains(_MULTICAST)
        asked, rcode, delay, iterative, to_group_rows = numbers(
            table, self.asked, self.rcode, self.delay, self.iterative, to_group
        )
        answered, announced = sound & (rcode >= 0), (rcode >= 0) & (to_group_rows > 0)
        responses = questions.take(np.arange(len(questions)))
        questions["flags"][(iterative > 0) & (questions["via"] == Via.DNS)] |= ITERATIVE
        responses["kind"], responses["rcode"] = Kind.RESPONSE, _fitted(rcode, "rcode")
        responses["time"] += np.clip(delay, 0, 1 << 32)
        for field in ("address", "port"):  # A group sends nothing, so what is logged as its answer was sent to it.
            responses[field][~announced] = questions[field][~announced, ::-1]

        answers = self._answers(table, answered)
        rows, statements, pointed = _statements(answers, responses, len(text))
        asking, answering = np.flatnonzero(sound & (asked > 0) & ~announced), np.flatnonzero(answered)
        replies = len(questions) + np.concatenate([answering, len(responses) + np.arange(len(statements))])
        replies = replies[np.argsort(np.concatenate([answering, rows]), kind="stable")]
        events = joined_records([questions, responses, statements]).take(np.concatenate([asking, replies]))
        return _indexed(events, np.concatenate([text, pointed]), sound)

    def _via(self) -> pl.Expr:
        services = {port: via.value for port, via in NAME_SERVICES.items()}
        client, server = (port.replace_strict(services, default=None, return_dtype=pl.Int64) for port in self.ends.port)
        return pl.coalesce(server, client, Via.DNS.value)

    def _answers(self, table: pl.DataFrame, answered: np.ndarray) -> pl.DataFrame:
        """A row for each answer."""
        name, answers, lifetimes = evaluated(table, self.name.str.to_lowercase(), self.answers, self.lifetimes)
        place = pl.col("place")
        return (
            pl.DataFrame({"name": name, "text": answers, "lifetime": lifetimes})
            .with_row_index("row")
            .filter(pl.Series(answered) & (pl.col("text").list.len() > 0))
            .with_columns(place=pl.int_ranges(pl.col("text").list.len()))
            .explode("text", "place")
            .with_columns(pl.col("lifetime").list.get(place, null_on_oob=True), pl.col("text").fill_null(""))
        )


def _statements(answers: pl.DataFrame, responses: np.ndarray, text_at: int) -> tuple[np.ndarray, ...]:
    """Count the answers into their responses. Returns the row of each ADDRESS and POINTER, those, and their text."""
    name, text = pl.col("name"), pl.col("text")
    rows, place, lifetime, text_bytes, is_host, points = numbers(
        answers,
        *map(pl.col, ("row", "place", "lifetime")),
        text.str.len_bytes() - 3 * text.str.count_matches("\\x", literal=True),
        ~name.str.contains(r"(^|\.)_|\.arpa\.?$"),
        name.str.contains(r"\.arpa\.?$") & ~text.str.contains(r"(?i)\.arpa\.?$| |^$"),
    )
    subject, is_address = parse_addresses(answers["text"])
    is_ipv6 = subject[:, 0] != 0
    sizes = _RECORD_FIELDS + np.where(is_address, np.where(is_ipv6, 16, 4), text_bytes + _LABEL_ENDS)
    responses["answers"] = _fitted(np.bincount(rows, minlength=len(responses)), "answers")
    responses["size"] = _fitted(responses["size"] + np.bincount(rows, sizes, len(responses)), "size")

    events = responses.take(rows)
    # On the local link a response holds records of several names, and the log keeps only the first name.
    is_address &= np.isin(events["record_type"], (0, _A, _AAAA, _NETBIOS_ADDRESS, _ANY))
    is_address &= (events["via"] == Via.DNS) | (is_host > 0)
    pointers = np.flatnonzero((points > 0) & ~is_address & np.isin(events["record_type"], (0, _PTR, _ANY)))
    events["kind"], events["subject"], events["lifetime"] = Kind.ADDRESS, subject, _fitted(lifetime, "lifetime")
    events["record_type"] = np.where(events["via"] == Via.NBNS, _NETBIOS_ADDRESS, np.where(is_ipv6, _AAAA, _A))

    wanted, pointed = is_address, NO_NAMES.text
    if len(pointers):
        events["subject"][pointers], wanted[pointers] = parse_addresses(_unreversed(answers["name"].gather(pointers)))
        pointed, starts, events["name_length"][pointers] = spell_names(answers["text"].gather(pointers))
        events["name_at"][pointers] = text_at + starts
        events["kind"][pointers], events["record_type"][pointers] = Kind.POINTER, _PTR
    wanted &= place < _MOST_ANSWERS
    return rows[wanted], events if wanted.all() else events.compress(wanted), pointed


def _unreversed(names: pl.Series) -> pl.Series:
    """The addresses that names under in-addr.arpa and ip6.arpa stand for."""
    ipv4 = names.str.replace(r"^(\d+)\.(\d+)\.(\d+)\.(\d+)\.in-addr\.arpa\.?$", "$4.$3.$2.$1")
    digits = names.str.extract(r"^((?:\w\.){32})ip6\.arpa\.?$").str.replace_all(".", "", literal=True).str.reverse()
    return digits.str.replace_all("(....)", ":$1").str.slice(1).fill_null(ipv4)


def _unless_address(name: pl.Expr) -> pl.Expr:
    return pl.when(~name.str.contains(_ADDRESS_AS_NAME)).then(name)


def _fitted(values: np.ndarray, field: str) -> np.ndarray:
    return np.clip(values, 0, min(np.iinfo(NAME_EVENT[field]).max, 1 << 62))


def _indexed(events: np.ndarray, text: np.ndarray, sound: np.ndarray) -> Records:
    names = Names(events, text, NO_NAMES.problems)
    index_names(names)
    return Records(names=names, skipped={BROKEN: len(sound) - int(np.count_nonzero(sound))})
