"""Finished flows as tables: who and when, then the features."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from ids_daemon.addresses import IPV4_PREFIX, address_of
from ids_daemon.decode.records import ICMP, ICMP6
from ids_daemon.features.extractor import Feature, Rows
from ids_daemon.features.meter import FEATURE_SETS

_ROWS_PER_FRAME = 32_768
_IDENTITY = ("address", "port", "protocol", "client", "originator", "start", "clock_offset")


class _Sink(io.RawIOBase):
    """Keeps the first failure, which polars would replace with an error of its own that does not name the cause."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.failure: BaseException | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.failure = self.failure or error
            raise

    def write(self, content: Any) -> int:
        with self.watching():
            return self._stream.write(content)


def write_flows(frames: Iterator[pl.DataFrame], stream: BinaryIO, parquet: bool) -> None:
    """Write frames as they come, so that memory does not grow with the capture."""
    first, sink = next(frames), _Sink(stream)

    def source(*_: object) -> Iterator[pl.DataFrame]:
        with sink.watching():
            yield first
            yield from frames

    try:
        if parquet:
            register_io_source(source, schema=first.schema).sink_parquet(cast(BinaryIO, sink), compression="snappy")
        else:
            for number, frame in enumerate(source()):
                frame.write_csv(cast(BinaryIO, sink), include_header=number == 0, datetime_format=_time_format(frame))
    except Exception as error:
        raise (sink.failure or error) from None


def flow_frames(feature_set: str, steps: Iterable[Rows]) -> Iterator[pl.DataFrame]:
    """Always at least one frame, so that a capture without flows still gives the columns."""
    values: list[np.ndarray] = []
    identities: list[dict[str, np.ndarray]] = []
    waiting = written = 0
    for rows in steps:
        if len(rows.picks) or not values:
            values.append(rows.values.copy())
            identities.append({name: rows.updates[name][rows.picks] for name in _IDENTITY})
            waiting += len(rows.picks)
        if waiting >= _ROWS_PER_FRAME:
            yield _frame(feature_set, values, identities, written)
            values, identities, written, waiting = [], [], written + waiting, 0
    if waiting or not written:
        yield _frame(feature_set, values, identities, written)


def _time_format(frame: pl.DataFrame) -> str:
    return "%Y-%m-%d %H:%M:%S%.6f" if "Timestamp" in frame.columns else "%Y-%m-%dT%H:%M:%S%.6fZ"


def _frame(
    feature_set: str, values: list[np.ndarray], identities: list[dict[str, np.ndarray]], written: int
) -> pl.DataFrame:
    features = FEATURE_SETS[feature_set].columns.features
    columns = [_column(feature, line) for feature, line in zip(features, np.concatenate(values).T, strict=True)]
    flows = {name: np.concatenate([part[name] for part in identities]) for name in _IDENTITY}
    row, first = np.arange(len(flows["start"])), flows["originator" if feature_set == "sensor" else "client"]
    ports = np.where(np.isin(flows["protocol"], (ICMP, ICMP6))[:, None], 0, flows["port"])
    identity = pl.DataFrame(
        {
            "start_time": pl.Series(flows["start"] + flows["clock_offset"]).cast(pl.Datetime("us", "UTC")),
            "src_ip": _addresses(flows["address"][row, first]),
            "src_port": ports[row, first].astype(np.int32),
            "dest_ip": _addresses(flows["address"][row, 1 - first]),
            "dest_port": ports[row, 1 - first].astype(np.int32),
            "proto": flows["protocol"].astype(np.int32),
        }
    )
    if feature_set != "cic":
        return identity.hstack(columns)
    return identity.select(
        pl.int_range(written + 1, written + 1 + len(row)).alias("id"),
        pl.concat_str("src_ip", "dest_ip", "src_port", "dest_port", "proto", separator="-").alias("Flow ID"),
        pl.col("src_ip").alias("Src IP"),
        pl.col("src_port").alias("Src Port"),
        pl.col("dest_ip").alias("Dst IP"),
    ).hstack([*columns[:2], identity["start_time"].alias("Timestamp"), *columns[2:]])


def _column(feature: Feature, values: np.ndarray) -> pl.Series:
    if feature.categories:
        return pl.Series(feature.name, feature.categories).gather(values.astype(np.int64))
    return pl.Series(feature.name, values.astype(np.int64) if feature.whole else values)


def _addresses(halves: np.ndarray) -> pl.Series:
    octets = pl.DataFrame({str(shift): (halves[:, 1] >> np.uint64(shift)).astype(np.uint8) for shift in (24, 16, 8, 0)})
    text = octets.select(pl.concat_str(pl.all(), separator=".")).to_series()
    ipv6 = np.flatnonzero((halves[:, 0] != 0) | (halves[:, 1] >> np.uint64(32) != IPV4_PREFIX >> 32))
    if len(ipv6):
        distinct, which = np.unique(halves[ipv6], axis=0, return_inverse=True)
        text = text.scatter(ipv6, pl.Series([str(address_of(address)) for address in distinct]).gather(which))
    return text
