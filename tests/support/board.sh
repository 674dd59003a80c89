# shellcheck shell=sh
# What scripts that board.py runs can use. /share is slow, so they work in the guest's memory.
set -eu
results=/tmp/results
export BACKTRAIL_STORE="${BACKTRAIL_STORE:-/var/lib/backtrail}"
config=/tmp/backtrail.yaml
daemon=''

# step NAME COMMAND...: run COMMAND, and keep its output and status. It may fail.
step() {
	step_name=$1 step_status=0
	shift
	"$@" >"$results/$step_name.out" 2>"$results/$step_name.err" || step_status=$?
	echo $step_status >"$results/$step_name.status"
	read -r step_time _ </proc/uptime
	echo "$step_time: $step_name exited with $step_status"
}

# await COMMAND...: wait until it succeeds.
await() {
	await_tries=0
	until "$@" >/dev/null 2>&1; do
		await_tries=$((await_tries + 1))
		[ $await_tries -lt 900 ] || { echo "gave up waiting for: $*" && return 1; }
		sleep 0.2
	done
}

# status_has TEXT: is this in the daemon's status as JSON?
status_has() {
	backtrail status --json | grep -qF "$1"
}

daemon_is_up() {
	{ [ -S /run/backtrail/control ] && [ "$(log_lines 'not all set up')" = "$(log_lines 'now set up')" ]; } ||
		! kill -0 "$daemon"
}

# start_daemon [YAML]: returns when it is recording. Its pid is $daemon.
start_daemon() {
	printf '%s\n' "${1:-}" >$config
	rm -f /run/backtrail/control
	backtraild --config $config >>$results/daemon.log 2>&1 &
	daemon=$!
	await daemon_is_up
	kill -0 $daemon
}

log_lines() {
	grep -c "$1" $results/daemon.log || true
}

log_has_more() {
	[ "$(log_lines "$1")" -gt "$2" ]
}

# reload_daemon YAML: returns when it has been taken or refused.
reload_daemon() {
	reloads=$(log_lines 'the configuration')
	printf '%s\n' "$1" >$config
	kill -HUP "$daemon"
	await log_has_more 'the configuration' "$reloads"
}

stop_daemon() {
	kill "$daemon"
	wait "$daemon"
	daemon=''
}

# await_session ID: wait until it is decoded, or has failed.
await_session() {
	await test -e "$BACKTRAIL_STORE/$1.db" -o -e "$BACKTRAIL_STORE/$1.failed"
}

# The worker is slow under emulation. Without it, sessions stay to be decoded outside.
remove_worker() {
	mv /usr/local/libexec/backtrail/backtrail-worker /tmp
}

restore_worker() {
	mv /tmp/backtrail-worker /usr/local/libexec/backtrail
}

# save_store NAME: carry the store off, for Board.store(NAME).
save_store() {
	tar -c -C "$BACKTRAIL_STORE" -f "/share/results/$1.tar" .
}

finish() {
	[ -z "$daemon" ] || stop_daemon || true
	[ ! -d "$BACKTRAIL_STORE" ] || save_store store
	dmesg >$results/dmesg
	cp -r $results/. /share/results
}

trap finish EXIT
mkdir -m 777 $results
cp -a /share/files /tmp/work
chmod 755 /tmp/work
cd /tmp/work
