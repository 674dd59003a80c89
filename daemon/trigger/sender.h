/* The thread that asked for a snapshot. In another PID namespace it knows itself by another number.
 */
#pragma once

struct sender {
	int pid, inner_tid;
};

/* Our number for it, from /proc; or -1. */
int sender_find_thread(const struct sender *sender);
