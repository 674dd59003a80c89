"""How much of a ring the daemon's own decoder takes, on the board."""

from support.board import Board

RING = 4 << 20
# The end of a script that has used remove_worker.
DECODE_THEN_SNAPSHOT = f"""
reload_daemon "{{capture: {{kernel: false, sink: etr, memory: {3 * RING}B}}, triggers: []}}"
restore_worker
backtrail trigger --wait >/dev/null
remove_worker
step after-decode backtrail trigger
step status-after-decode backtrail status --json
"""


def worker_instructions(board: Board) -> int:
    return board.backtrail.value(board.session("after-decode"),
                                 "SELECT total(instructions) FROM threads WHERE comm = 'backtrail-worke'")
