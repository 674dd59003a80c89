"""One-byte corruptions of a trace, judged strictly: what is shown must be the generator's true path with short
stretches left out, each marked by a gap in its place."""

import bisect
import itertools
import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.generated import A_SYNC, Generated, path_hash, ranges_of
from support.programs import Backtrail, build

MOST_PERIODS_LOST = 3
STARTS = "SELECT group_concat(start_ns) FROM calls WHERE id % 16 = 0"


class Corrupter:
    def __init__(self, program: Generated, scratch: Path):
        self.symfs, self.scratch = program.symfs, scratch
        self.sound, trace = program.perf_data.read_bytes(), program.trace.read_bytes()
        self.trace = range(self.sound.index(trace), self.sound.index(trace) + len(trace))
        backtrail = self.load(scratch / "sound", self.sound)
        ranges = ranges_of(backtrail, 1)
        assert path_hash(ranges) == program.path_hash and not backtrail.sql(1, "SELECT * FROM gaps")
        self.truth = self.joined(ranges)
        self.starts = self.starts_of(backtrail)
        # Periods are equal in bytes, and not in ranges.
        self.most_lost = 1.5 * MOST_PERIODS_LOST * len(ranges) / trace.count(A_SYNC)
        self.ranges = len(ranges)

    def load(self, directory: Path, data: bytes) -> Backtrail:
        directory.mkdir()
        (directory / "perf.data").write_bytes(data)
        backtrail = Backtrail(build("native"), directory / "store")
        backtrail.import_(directory / "perf.data", "--symfs", self.symfs)
        return backtrail

    @staticmethod
    def joined(ranges: list[str]) -> str:
        return "\n".join(["", *ranges, ""])

    @staticmethod
    def starts_of(backtrail: Backtrail) -> list[int]:
        starts = [int(start) for start in backtrail.value(1, STARTS).split(",")]
        return [start - starts[0] for start in starts]

    def is_true_path(self, ranges: list[str], gaps: list[int]) -> bool:
        """A gap is given as the number of instructions before it."""
        sizes = {line: int(line.split()[2]) for line in set(ranges)}
        ends = list(itertools.accumulate(map(sizes.__getitem__, ranges)))
        cuts = [0, *(bisect.bisect_right(ends, gap) for gap in sorted(gaps)), len(ranges)]
        stretches = [self.joined(ranges[start:end]) for start, end in zip(cuts, cuts[1:])]
        at = 0
        for stretch in stretches[:-1]:
            at = self.truth.find(stretch, at)
            if at < 0:
                return False
            at += len(stretch) - 1
        return self.truth.startswith(stretches[0]) and self.truth.endswith(stretches[-1], at) and \
            (bool(gaps) or len(ranges) == self.ranges)

    def judge(self, backtrail: Backtrail, tolerance_ns: int) -> str:
        gaps = backtrail.sql(1, "SELECT reason, at_instruction FROM gaps")
        places = [gap["at_instruction"] or 0 for gap in gaps if gap["reason"] != "bad-time"]
        ranges = ranges_of(backtrail, 1)
        if not self.is_true_path(ranges, places):
            return "wrong beside a gap" if places else "wrong with no gap"
        if self.ranges - len(ranges) > self.most_lost:
            return "too much lost"
        if not gaps and max(abs(a - b) for a, b in zip(self.starts_of(backtrail), self.starts)) > tolerance_ns:
            return "time moved"
        return "gap" if gaps else "harmless"

    def trial(self, seed: int, tolerance_ns: int) -> str:
        chance, data = random.Random(seed), bytearray(self.sound)
        data[chance.choice(self.trace)] ^= chance.randrange(1, 256)
        verdict = self.judge(self.load(self.scratch / str(seed), bytes(data)), tolerance_ns)
        if verdict in ("gap", "harmless"):
            shutil.rmtree(self.scratch / str(seed))
        else:
            print(f"{verdict}: {self.scratch / str(seed)}")
        return verdict

    def count(self, trials: int, tolerance_ns: int) -> Counter[str]:
        """No call may move by more than the tolerance with no gap to say so."""
        with ThreadPoolExecutor(2) as pool:
            verdicts = Counter(pool.map(self.trial, range(trials), itertools.repeat(tolerance_ns)))
        print(dict(verdicts))
        return verdicts
