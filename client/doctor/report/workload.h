/* A process of the workload, and the path that it must have taken. */
#pragma once

#include "client/doctor/report/orders.h"
#include "common/base/util.h"

struct workload_step {
	uint16_t leaf, cpu;
};

struct workload {
	int pid, socket, cpu;
	bool has_ended;
	uint64_t number;
	GArray *steps;	       /* struct workload_step: all that it was told to walk */
	uint64_t instructions; /* of those walks */
};

/* The ELF file, which is built into the client. */
const char *workload_program(size_t *ret_size);

/* Returns when it waits for orders on @cpu. */
struct workload *workload_start(int cpu, GError **error);
void workload_free(struct workload *workload);
DEFINE_AUTO(workload)

/* Each returns when the order has been carried out. */
bool workload_order(struct workload *workload, unsigned order, uint64_t number, GError **error);
bool workload_move(struct workload *workload, int cpu, GError **error);
/* @ret_ns, which may be NULL, gets the time that it took. */
bool workload_walk(struct workload *workload, unsigned steps, int64_t *ret_ns, GError **error);
bool workload_crash(struct workload *workload, GError **error);
