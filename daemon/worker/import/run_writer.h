/* Copies runs of any length from files into ID.raw, through one buffer of fixed size. */
#pragma once

#include "daemon/worker/import/import.h"

struct run_writer;

/* @total is the number of bytes to come, for showing progress. */
struct run_writer *run_writer_new(const struct import_target *target, uint64_t total);
void run_writer_free(struct run_writer *writer);
DEFINE_AUTO(run_writer)

void run_writer_begin(struct run_writer *writer, const struct raw_run *run);
bool run_writer_copy(struct run_writer *writer, int fd, uint64_t offset, uint64_t size,
		     GError **error);
bool run_writer_end(struct run_writer *writer, GError **error);
