# shellcheck shell=sh disable=SC2154 # tests/support/board.sh sets the variables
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

# held COMMAND...: keep a program of step.c alive for the daemon, however loaded the host is.
held() {
	"$@" wait <hold >holding &
	exec 3>hold
	read -r _ <holding
	await has_copied_all
	exec 3>&-
	wait $!
}

# reconfigure YAML
reconfigure() {
	reload_daemon "$1
triggers: []"
}

# import_of NAME SINK [PERF-OPTION...] COMMAND: record NAME.data with perf.
import_of() {
	name=$1 sink=$2
	shift 2
	taskset -c 0 perf record -q -N --no-bpf-event -o "$results/$name.data" -m 4M,32M -e "cs_etm/@$sink/u" -C 0 "$@" 2>/dev/null
	chmod a+r "$results/$name.data"
}

mkfifo hold holding
cp /usr/local/libexec/backtrail/backtrail-worker /tmp/worker
remove_worker
