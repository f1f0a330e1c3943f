"""Pass frames between two interfaces after a delay, for kernels that lack netem: wire.py LEFT RIGHT SECONDS."""

import select
import socket
import sys
import time
from collections import deque

_ALL_PROTOCOLS = 3
_LIFETIME = 900


def main(left: str, right: str, delay: float) -> None:
    ends = [socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS)) for _ in range(2)]
    for end, interface in zip(ends, (left, right), strict=True):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        end.bind((interface, 0))
    on_the_way: deque[tuple[float, socket.socket, bytes]] = deque()
    stop = time.monotonic() + _LIFETIME
    while (now := time.monotonic()) < stop:
        while on_the_way and on_the_way[0][0] <= now:
            _, end, frame = on_the_way.popleft()
            end.send(frame)
        for end in select.select(ends, [], [], on_the_way[0][0] - now if on_the_way else 1)[0]:
            frame, (_, _, kind, *_) = end.recvfrom(2_048)
            if kind != socket.PACKET_OUTGOING:
                on_the_way.append((time.monotonic() + delay, ends[end is ends[0]], frame))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
