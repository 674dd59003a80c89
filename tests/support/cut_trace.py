"""Generated traces with stretches cut out of them. Their clock counts instructions."""

import re

from support.generated import Generated
from support.perf_data import COLLISION, RAW, SYNC, Recording, unit
from support.programs import Backtrail

TIMESTAMP_EVERY = 200
OPTIONS = f"ts={TIMESTAMP_EVERY},sync=128"
CALLS = "SELECT id, parent_id, function, flags, start_ns, start_ns + duration_ns AS end_ns FROM calls"


def timestamp(period: bytes) -> int:
    """That of a sync period's start."""
    found = re.search(rb"\x85.{8}\xb0.{4}\x02(.{8})", period, re.DOTALL)
    assert found
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(found[1]))


class CutTrace:
    """A trace as its sync periods, and its calls as they are decoded from all of it."""

    def __init__(self, backtrail: Backtrail, generated: Generated):
        self.backtrail, self.generated = backtrail, generated
        self.periods = [SYNC + rest for rest in generated.trace.read_bytes().split(SYNC)[1:]]
        self.first_tick = timestamp(self.periods[0])
        self.times = [timestamp(period) - self.first_tick for period in self.periods]
        self.calls = backtrail.sql(backtrail.import_(generated.perf_data, "--symfs", generated.symfs), CALLS)

    def period_at(self, ns: float) -> int:
        return sum(time <= ns for time in self.times) - 1

    def within(self, function: str, share: float, number: int = 0) -> int:
        """The period at this share of a call's length."""
        call = [call for call in self.calls if call["function"] == function][number]
        return self.period_at(call["start_ns"] + share * (call["end_ns"] - call["start_ns"]))

    def cut(self, *lost: int, first: int = 0, last: int = 0, loss: int = COLLISION) -> int:
        """Import the periods from `first` to before `last`, with a wrap in place of each that is `lost`."""
        recording, offset, start = Recording(), 0, first
        recording.info(unit())
        recording.program(self.generated.symfs / "program")
        for end in [*sorted(lost), last or len(self.periods)]:
            data = b"".join(self.periods[start:end])
            if start != first:  # a restarted sink writes no sync point
                data = self.periods[start - 1][-9:] + data
            data += b"\x70" * (-len(data) % 8)
            recording.run(data, offset, RAW | (loss if end in lost else 0), cpu=-1)
            offset, start = offset + len(data), end + 1
        path = self.backtrail.store.parent / "wrapped.data"
        path.write_bytes(recording.as_file())
        return self.backtrail.import_(path, "--symfs", self.generated.symfs)
