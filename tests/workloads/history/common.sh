# shellcheck shell=sh
# What the scripts beside this one add to tests/support/board.sh.

# history_figure NAME
history_figure() {
	backtrail --json status | sed -n "s/.*\"$1\": *\([0-9]*\).*/\1/p"
}

has_copied_all() {
	[ "$(history_figure images_pending)" = 0 ]
}

# record_with YAML
record_with() {
	start_daemon "$1
triggers: []"
	await has_copied_all
}

# snapshot NAME: the worker is gone, so the session is left to be decoded outside.
snapshot() {
	step "$1" backtrail trigger
	await test -e "$BACKTRAIL_STORE/$(cat "/tmp/results/$1.out").raw"
}

# Waits for a program that meets us at this FIFO, and lets it go on.
meet() {
	true >"$1"
}

remove_worker
