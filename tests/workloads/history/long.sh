# shellcheck shell=sh
# What user.sh has no time for.
# shellcheck source=common.sh
. ./common.sh

launch() {
	# shellcheck disable=SC2016 # for the inner shell
	held sh -c 'echo $$ >/sys/fs/cgroup/brief.service/cgroup.procs && exec "$@"' sh ./launched 1
}

record_with 'capture: {sink: etr, kernel: false, memory: 64M}'
./lives reload-loop
snapshot loop

# The storm uses up the daemon's allowance for reading control groups.
mkdir /sys/fs/cgroup/brief.service
launch
taskset -c 1 sh -c 'for _ in $(seq 400); do ./stormy; done; touch raging; while [ -e raging ]; do ./stormy; done' &
storm=$!
await test -e raging
for _ in 1 2 3 4 5; do
	launch
done
rm raging
wait $storm
snapshot launches
stop_daemon

import_of trbe trbe0 ./lives reload-loop
import_of etr tmc_etr0 ./lives reload-loop
