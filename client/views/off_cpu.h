/* When a call was off the CPU, and what the machine did meanwhile. */
#pragma once

#include "common/base/json.h"
#include "common/session/calls.h"

struct off_cpu;

struct off_cpu *off_cpu_study(struct session *session, const struct session_thread *thread,
			      int64_t id, const struct call *call);
void off_cpu_free(struct off_cpu *study);
DEFINE_AUTO(off_cpu)

/* A sentence on the longest absence, or NULL if too little of the call was off the CPU. */
char *off_cpu_summary(const struct off_cpu *study);
void off_cpu_print(const struct off_cpu *study);
void off_cpu_to_json(const struct off_cpu *study, json_object *object);
