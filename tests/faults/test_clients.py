"""Clients that stall, flood or send garbage, while an application's trigger needs the rings frozen."""

import contextlib
import random
import socket
import struct
import subprocess
import threading

from support.daemon import eventually
from support.fault_rig import SETTINGS

HELLO = b"\0AUTH EXTERNAL 30\r\nBEGIN\r\n"


def status_call(serial, body_size=0):
    fields = b""
    for code, kind, text in [(1, b"o", b"/org/backtrail"), (2, b"s", b"org.backtrail.Control1"), (3, b"s", b"Status")]:
        fields += bytes(-len(fields) % 8) + struct.pack("<BBcxI", code, 1, kind, len(text)) + text + b"\0"
    return struct.pack("<cBBBIII", b"l", 1, 0, 1, body_size, serial, len(fields)) + fields + bytes(-len(fields) % 8)


def connect(daemon):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(5)
    client.connect(str(daemon.socket))
    return client


@contextlib.contextmanager
def nuisances(daemon):
    chance, over = random.Random(1), threading.Event()
    calls = b"".join(status_call(serial) for serial in range(1, 2000))

    def pester(make_bytes):
        while not over.is_set():
            with contextlib.suppress(OSError), connect(daemon) as client:
                client.sendall(make_bytes())

    def flood_the_application_socket():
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


def test_the_calls_that_flood_are_real_ones(daemon):
    daemon.start()
    with connect(daemon) as client:
        client.settimeout(120)
        client.sendall(HELLO)
        assert client.recv(1000).startswith(b"OK")
        client.sendall(status_call(1))
        assert b'"recording"' in client.recv(100, socket.MSG_WAITALL)


def test_triggers_are_served_among_them_and_all_their_descriptors_go(daemon, service):
    def sockets():
        return subprocess.run(["ls", "-l", f"/proc/{daemon.process.pid}/fd"], capture_output=True).stdout.count(b"socket")

    daemon.start(capture=SETTINGS["capture"], triggers=[{"name": "crash", "signal": "segv", "process": service.name}])
    before = sockets()
    with nuisances(daemon):
        subprocess.run([service, "crash"])
        assert [trigger["rule"] for trigger in daemon.triggers(1)] == ["crash"]
        assert daemon.trigger() == 2
    eventually(lambda: sockets() <= before)
