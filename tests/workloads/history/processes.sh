# shellcheck shell=sh
# Processes and threads that change what they are.
set -e
./lives exec ./execed 21
./lives thread-exec ./thread_execed 22
./lives fork
./lives vfork ./vforked 23
./lives spawn ./spawned 24
./lives rename 'new name'
for program in first_owner second_owner; do
	echo 4999 >/proc/sys/kernel/ns_last_pid
	./$program 25
done
