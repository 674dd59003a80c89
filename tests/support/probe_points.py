"""The worker's answer to where a rule would put its probes."""

import struct
import subprocess
from pathlib import Path
from typing import Sequence

# From function_reply.h.
ENTRY, EXIT, UNSEEN_EXITS = 1, 2, 2
TRAITS_AT, POINTS_AT = 208, 1328


def points(worker: Sequence[object], image: Path, name: str) -> tuple[bool, dict[int, int]]:
    """Whether every exit of the function is seen, and the roles of each address."""
    with image.open("rb") as file:
        reply = subprocess.check_output([*map(str, worker), "find-function", name], stdin=file)
    finding, _, count = struct.unpack_from("<III", reply)
    (traits,) = struct.unpack_from("<I", reply, TRAITS_AT)
    listed = struct.iter_unpack("<QQII", reply[POINTS_AT:][:24 * count])
    return not finding and not traits & UNSEEN_EXITS, {address: roles for _, address, roles, _ in listed}
