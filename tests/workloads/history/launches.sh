# shellcheck shell=sh
# Brief services, while a storm uses up the daemon's allowance for reading control groups.
# shellcheck source=common.sh
. ./common.sh

launch() {
	# shellcheck disable=SC2016 # for the inner shell
	held sh -c 'echo $$ >/sys/fs/cgroup/brief.service/cgroup.procs && exec "$@"' sh ./launched 1
}

mkdir /sys/fs/cgroup/brief.service
record_with 'capture: {sink: trbe, kernel: false, memory: 64M}'
launch
(./storm 400 && true) &
storm=$!
await test -e raging
for _ in 1 2 3 4 5; do
	launch
done
touch calm
wait $storm
snapshot launches
