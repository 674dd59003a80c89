# shellcheck shell=sh disable=SC2154 # tests/support/board.sh sets the variables
# Every way in which the code behind a user address changes. test_history.py has the answers.
# shellcheck source=common.sh
. ./common.sh
mkfifo early mapped rewritten lua_done lua_end before_loss after_scan end

# The daemon has to see each file within its grace period, however loaded the host is.
change_files() {
	./deleted 26
	cp renamed_old renamed && ./renamed 27
	cp in_place_old in_place && ./in_place 28
	cp no_id_old no_id && ./no_id 29
	await has_copied_all
	rm deleted
	mv renamed_new renamed && ./renamed 27
	cat in_place_new >in_place && ./in_place 28
	cat no_id_new >no_id && ./no_id 29
	held ./lives memfd from_memfd 30
}

# Only the container sees its root, and the host has another file at the program's path.
run_container() {
	group=/sys/fs/cgroup/system.slice/docker-$(printf %064d 7).scope
	mkdir -p "$group" /tmp/root
	cp deleted_twin /program
	# shellcheck disable=SC2016 # for the inner shells
	held sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$group" unshare --mount --pid --fork sh -ec '
		mount -t tmpfs tmpfs /tmp/root
		cp contained /tmp/root/program
		exec chroot /tmp/root /program 40 "$1"' sh
}

run_and_unmount() {
	mkdir /tmp/disk
	mount -t tmpfs tmpfs /tmp/disk
	cp on_disk /tmp/disk
	/tmp/disk/on_disk 34
	await has_copied_all
	umount /tmp/disk
}

run_compilers() {
	./jit dumped
	./jit mapped mapped end &
	./jit rewritten rewritten end &
	luajit hot.lua lua_done lua_end &
	meet mapped
	meet rewritten
	meet lua_done
}

has_scanned_again() {
	[ "$(history_figure scans)" -gt "$scans" ]
}

lose_records() {
	scans=$(history_figure scans)
	taskset -c 1 ./lives unseen-reload "$daemon" before_loss after_scan &
	await has_copied_all
	meet before_loss
	await has_scanned_again
	meet after_scan
	wait $!
}

# One vanishes while the daemon is stopped, and one is beyond history.max_image_size.
lose_files() {
	await has_copied_all
	kill -STOP "$daemon"
	./vanished 35
	rm vanished
	kill -CONT "$daemon"
	./large 36
}

log_is_younger_than() {
	[ "$(history_figure log_span_ns)" -lt $(($(date +%s) - $1 - 1))000000000 ]
}

outlive_the_log() {
	taskset -c 1 ./too_old 37
	ran=$(date +%s)
	sleep 5
	await log_is_younger_than "$ran"
	./recent 38
}

# By the snapshot the rings have lost the first program, and the second sleeps. The fourth is too large.
overwrite_rings() {
	held ./launched 39
	./spawned 41 wait <hold >holding &
	exec 4>hold
	read -r _ <holding
	await has_copied_all
	for cpu in 0 1; do taskset -c $cpu ./recent 1000000; done
	./large 36
	snapshot wrapped
	exec 4>&-
	wait $!
}

read_in_place() {
	id=$(cat "$results/wrapped.out")
	step decode_in_place /tmp/worker decode "$id"
	step calls_in_place backtrail --json sql "$id" "SELECT calls FROM functions WHERE name = 'large_step'"
	step insns_in_place /tmp/worker insns "$id" --function large_step
	touch large
	step insns_changed /tmp/worker insns "$id" --function large_step
}

./lives wait early &
record_with 'capture: {mode: trace, sink: trbe, kernel: false, memory: 256M}
history: {max_image_size: 4M}'
./reload
./lives reload-loop
sh processes.sh
meet early
change_files
run_container
run_and_unmount
run_compilers
lose_files
rm renamed in_place no_id from_memfd
snapshot changes
meet end
meet lua_end

reconfigure 'capture: {mode: trace, sink: etr, kernel: false, memory: 64M}'
./reload
lose_records
snapshot etr

reconfigure 'capture: {mode: trace, sink: trbe, kernel: false, memory: 64M}
history: {max_age: 4s}'
outlive_the_log
snapshot old

reconfigure 'capture: {mode: trace, sink: trbe, kernel: false, memory: 2M}
history: {max_image_size: 4M}'
overwrite_rings
stop_daemon
read_in_place

# shellcheck disable=SC2016 # for the inner shell
import_of trbe trbe0 --buildid-mmap sh -ec './reload; sh processes.sh; ./jit dumped slowly
	for version in old new; do cp in_place_$version upgraded; ./upgraded 28; done'
import_of etr tmc_etr0 ./reload
cp /tmp/jit-*.dump "$results"
chmod a+r "$results"/*
