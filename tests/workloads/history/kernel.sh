# shellcheck shell=sh disable=SC2154 # tests/support/board.sh sets the variables
# The kernel's own code, on a board with KASLR whose CPU 1 has a trace clock that stands still.
# shellcheck source=common.sh
. ./common.sh
mkfifo loaded run end passing
grep ' _stext$' /proc/kallsyms >"$results/stext"

rmmod coresight_funnel
taskset -c 0 ./kernel resident loaded run end &
meet loaded
record_with 'capture: {sink: trbe, cpus: 0, kernel: true, memory: 64M}'
taskset -a -p 2 "$daemon" >/dev/null
taskset -p 2 $$ >/dev/null
snapshot first

# A module that is new, and text that is patched, since the daemon last looked.
taskset -c 0 insmod coresight-funnel.ko
echo 1 >/sys/kernel/tracing/events/raw_syscalls/sys_enter/enable
backtrail pause
backtrail resume
rmmod coresight_funnel
taskset -c 0 insmod coresight-funnel.ko
meet run
taskset -c 0 ./kernel passing passing &
taskset -c 0 ./kernel calls
await has_copied_all
meet passing
meet end
wait $!
snapshot kernel
echo 0 >/sys/kernel/tracing/events/raw_syscalls/sys_enter/enable

mount --bind /dev/null /proc/kcore
taskset -c 0 ./kernel calls
snapshot unreadable
stop_daemon

record_with 'capture: {sink: trbe, kernel: false, memory: 64M}'
for cpu in 0 1; do
	taskset -c $cpu ./on_cpu$cpu 39
done
snapshot clocks
stop_daemon
