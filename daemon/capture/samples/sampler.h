/* Stack samples on every CPU: what a capture records in place of trace. The functions are the
 * counterparts of those in capture.h, and run on the same threads.
 */
#pragma once

#include "common/base/json.h"
#include "daemon/capture/coresight/ring.h"

struct sampler;

/* @why_not_trace is NULL if sampling was asked for. */
struct sampler *sampler_new(const char *sys, const struct capture_config *config,
			    const struct ring_setup *setup, const char *why_not_trace);
void sampler_free(struct sampler *sampler);

/* It does not record until this is first called. */
void sampler_set_paused(struct sampler *sampler, bool paused);
void sampler_want_handled_stacks(struct sampler *sampler, bool wanted);
void sampler_retry(struct sampler *sampler);
void sampler_cpu_changed(struct sampler *sampler, int cpu);
bool sampler_is_outdated(const struct sampler *sampler, cpu_set_t online);
const char *sampler_shortage(const struct sampler *sampler);
struct snapshot *sampler_collect(struct sampler *sampler, enum snapshot_place place);
const struct snapshot_memory *sampler_reserve(const struct sampler *sampler);
json_object *sampler_status(const struct sampler *sampler);
