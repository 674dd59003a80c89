"""Clients that stall, flood or send garbage."""

import contextlib
import random
import socket
import struct
import threading
from typing import Callable, Iterator

from support.daemon import Daemon

HELLO = b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n"


def status_call(serial: int, body_size: int = 0) -> bytes:
    fields = b""
    for code, kind, text in [(1, b"o", b"/org/backtrail"), (2, b"s", b"org.backtrail.Control1"), (3, b"s", b"Status")]:
        fields += bytes(-len(fields) % 8) + struct.pack("<BBcxI", code, 1, kind, len(text)) + text + b"\0"
    return struct.pack("<cBBBIII", b"l", 1, 0, 1, body_size, serial, len(fields)) + fields + bytes(-len(fields) % 8)


def connect(daemon: Daemon) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(120)
    client.connect(str(daemon.socket))
    return client


@contextlib.contextmanager
def nuisances(daemon: Daemon) -> Iterator[None]:
    """A hundred clients that stall, and four threads that flood."""
    chance, over = random.Random(1), threading.Event()
    calls = b"".join(status_call(serial) for serial in range(1, 2000))

    def pester(make_bytes: Callable[[], bytes]) -> None:
        while not over.is_set():
            with contextlib.suppress(OSError), connect(daemon) as client:
                client.settimeout(1)
                client.sendall(make_bytes())

    def flood_the_application_socket() -> None:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
            while not over.is_set():
                client.sendto(b"\xff" + chance.randbytes(200), f"{daemon.socket}.app")

    with contextlib.ExitStack() as stack:
        for data in [b"", HELLO[:9], HELLO + status_call(1)[:30], HELLO + status_call(1, 100 << 20)] * 25:
            stack.enter_context(connect(daemon)).sendall(data)
        threads = [threading.Thread(target=pester, args=[make]) for make in
                   (lambda: b"", lambda: HELLO + calls, lambda: HELLO + chance.randbytes(5000))]
        threads.append(threading.Thread(target=flood_the_application_socket))
        for thread in threads:
            thread.start()
            stack.callback(thread.join)
        stack.callback(over.set)
        yield
