/* The daemon that doctor examines: the one that runs, since it holds the hardware, or else one of
 * doctor's own in a temporary directory.
 */
#pragma once

#include "client/support/daemon_link.h"

struct patient {
	sd_bus *bus;
	json_object *status; /* as last fetched */
	char *directory;     /* NULL unless it is ours */
	GPid pid;
};

/* @config may be NULL; it is an error if a daemon runs. */
struct patient *patient_admit(const struct command *command, const char *config, GError **error);
void patient_free(struct patient *patient);
DEFINE_AUTO(patient)

bool patient_refresh(struct patient *patient, GError **error);

/* A member of a JSON object; "" or 0 if there is none. */
const char *text_in(json_object *object, const char *key);
int64_t number_in(json_object *object, const char *key);

bool patient_is_sampled(const struct patient *patient);
/* Move this thread to a CPU that is being recorded. Returns its index in `cpus`, or -1. */
int patient_take_cpu(const struct patient *patient);
/* The status of the CPU at @index, or NULL. */
json_object *patient_cpu(const struct patient *patient, int index);
