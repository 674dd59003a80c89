# shellcheck shell=sh disable=SC2154 # tests/support/board.sh sets the variables
# The kernel's own code, on a board with KASLR. Then CPU 1, whose trace clock stands still, and
# CPU 2, which has no context ids.
# shellcheck source=common.sh
. ./common.sh
mkfifo loaded run end passing filtered unfilter
grep ' _stext$' /proc/kallsyms >"$results/stext"

rmmod coresight_funnel
taskset -c 0 ./kernel resident loaded run end &
meet loaded
record_with 'capture: {sink: trbe, cpus: 0, kernel: true, memory: 64M}'
taskset -a -p 2 "$daemon" >/dev/null
taskset -p 2 $$ >/dev/null

# The allocator is patched between two runs. Its tracepoint is a branch where a NOP was.
patch=/sys/kernel/tracing/events/kmem/kmem_cache_alloc/enable
taskset -c 0 ./kernel calls
echo 1 >$patch
taskset -c 0 ./kernel calls
snapshot patched
echo 0 >$patch
backtrail pause
backtrail resume

taskset -c 0 insmod coresight-funnel.ko
meet run
taskset -c 0 ./kernel filtered filtered unfilter &
meet filtered
taskset -c 0 ./kernel passing passing &
taskset -c 0 ./kernel calls
await has_copied_all
meet passing
wait $!
snapshot kernel
meet end
meet unfilter

mount --bind /dev/null /proc/kcore
taskset -c 0 ./kernel calls
snapshot unreadable

taskset -p 1 $$ >/dev/null
for cpu in 1 2; do
	reconfigure "capture: {sink: trbe, cpus: '0,$cpu', kernel: false, memory: 64M}"
	taskset -c $cpu sh -ec './reload; sh processes.sh'
	snapshot cpu$cpu
done
stop_daemon
