"""An export that is ended at any step leaves nothing behind."""

import os
import signal
import subprocess

import pytest

from support.daemon import eventually, eventually_empty
from support.injector import CHANGE, CLIENT, NEW_SITE, OPEN, WORKER

FORMATS = "html perfetto folded ndjson sqlite bundle perf autofdo branch-list ranges".split()
SIGNALS = [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE]


@pytest.fixture
def place(rig, open_path):
    """For both the export and temporary files."""
    (open_path / "place").mkdir()
    rig.backtrail.environment["TMPDIR"] = str(open_path / "place")
    return open_path / "place"


@pytest.mark.parametrize("format", [name if name in ("perf", "sqlite") else pytest.param(name, marks=pytest.mark.long)
                                    for name in FORMATS])
def test_a_signal_at_any_step(rig, place, format):
    (place / "out").write_text("earlier")
    for step in range(1000):
        rig.injector.arm(CHANGE | OPEN, CLIENT | WORKER, NEW_SITE, hold=True)
        client = rig.begin("export", rig.kept, "--format", format, "-o", place / "out")
        eventually(lambda: rig.injector.hit_pid or client.poll() is not None)
        if not rig.injector.hit_pid:
            break
        number = SIGNALS[step % len(SIGNALS)]
        client.send_signal(number)
        client.communicate()
        assert client.returncode == -number
        eventually_empty(lambda: set(os.listdir(place)) - {"out"}, timeout=10 if number == signal.SIGKILL else 0)
        assert (place / "out").read_text() == "earlier"
    client.communicate()
    assert client.returncode == 0 and step >= 2 and (place / "out").read_bytes() != b"earlier"
    assert set(os.listdir(place)) == ({"out", "out.symfs"} if format == "perf" else {"out"})


@pytest.mark.parametrize("format", ["sqlite", "bundle", "perf"])
def test_a_reader_that_has_gone(rig, place, format):
    reader, writer = os.pipe()
    os.close(reader)
    symfs = ["--symfs", place / "a/b"] if format == "perf" else []
    done = subprocess.run(rig.backtrail.command("export", rig.kept, "--format", format, *symfs), stdout=writer,
                          env=rig.backtrail.environment)
    os.close(writer)
    assert done.returncode == -signal.SIGPIPE and not os.listdir(place)
