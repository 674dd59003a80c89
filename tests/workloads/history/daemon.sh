# shellcheck shell=sh
# What the scripts beside this one share. They run on the board, in a directory of their programs.
export BACKTRAIL_SOCKET=/tmp/socket BACKTRAIL_STORE=/tmp/store

# await COMMAND...: until it succeeds.
await() {
	tries=600
	until "$@"; do
		tries=$((tries - 1))
		[ $tries -gt 0 ] || { echo "gave up waiting for: $*" >&2 && exit 1; }
		sleep 0.1
	done
}

# history_figure NAME
history_figure() {
	backtrail --json status | sed -n "s/.*\"$1\": *\([0-9]*\).*/\1/p"
}

is_ready() {
	backtrail status >/dev/null 2>&1 && [ "$(history_figure images_pending)" = 0 ]
}

# start_daemon YAML
start_daemon() {
	printf '%s\ntriggers: []\n' "$1" >/tmp/config
	backtraild --config /tmp/config --store $BACKTRAIL_STORE --socket $BACKTRAIL_SOCKET 2>>/share/daemon.log &
	daemon=$!
	await is_ready
}

stop_daemon() {
	kill $daemon
	wait $daemon
}

# snapshot NAME: the session's id goes into the file NAME.id.
snapshot() {
	backtrail trigger --wait >"/share/$1.id"
}

# Waits for a program that meets us at this FIFO, and lets it go on.
meet() {
	true >"$1"
}

hand_over_store() {
	cp -a $BACKTRAIL_STORE /share/store
	chmod -R a+rwX /share/store
}
