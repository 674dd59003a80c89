/* The daemon that doctor examines: the one that runs, since it holds the hardware, or else one of
 * doctor's own in a temporary directory.
 */
#pragma once

#include "client/support/daemon_link.h"

struct examined_daemon {
	sd_bus *bus;
	json_object *status; /* as last fetched */
	char *directory;     /* that goes with it, or NULL */
	GPid pid;	     /* 0 unless it is ours */
};

/* For a daemon of doctor's own, which has no rules and no scope unless `settings` gives them. */
struct trial_options {
	const char *directory;	       /* for its store, socket and log */
	const char *config, *settings; /* a file, and YAML to read over it; either may be NULL */
	int held_fd;		       /* that it keeps open as long as it lives, or -1 */
};

struct examined_daemon *examined_daemon_start(const struct trial_options *options, GError **error);
/* Fails, with the daemon's own words, unless it would take @config, which may be NULL. */
bool trial_config_is_valid(const char *config, GError **error);

/* @config may be NULL; it is an error if a daemon runs. */
struct examined_daemon *examined_daemon_open(const struct command *command, const char *config,
					     GError **error);
void examined_daemon_free(struct examined_daemon *examined);
DEFINE_AUTO(examined_daemon)

bool examined_daemon_refresh(struct examined_daemon *examined, GError **error);

/* A member of a JSON object; "" or 0 if there is none. */
const char *text_in(json_object *object, const char *key);
int64_t number_in(json_object *object, const char *key);

const char *examined_daemon_store(const struct examined_daemon *examined);
bool examined_daemon_is_sampled(const struct examined_daemon *examined);
/* Move this thread to a CPU that is being recorded. Returns its index in `cpus`, or -1. */
int examined_daemon_take_cpu(const struct examined_daemon *examined);
/* The status of the CPU at @index, or NULL. */
json_object *examined_daemon_cpu(const struct examined_daemon *examined, int index);
/* The status of the source called @kind, or NULL. */
json_object *examined_daemon_source(const struct examined_daemon *examined, const char *kind);
