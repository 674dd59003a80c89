/* Readers of single values. Each comment gives the type of the target. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/config/document.h"

read_fn read_bool;     /* bool */
read_fn read_text;     /* char *, which is replaced */
read_fn read_texts;    /* GStrv, of one value or more */
read_fn read_path;     /* char *: an absolute path */
read_fn read_size;     /* uint64_t */
read_fn read_duration; /* int64_t */
read_fn read_rate;     /* struct rate */
read_fn read_share;    /* double: a percentage above 0, as a fraction */
read_fn read_counters; /* struct counters_config */
read_fn read_scope;    /* struct scope_config */
read_fn read_spe;      /* struct spe_config */
read_fn read_rules;    /* GPtrArray * of struct rule_config, which is added to */

/* Whether it is "none", "never", "unlimited" or the like. */
bool node_is_none(const struct node *node);

/* As systemctl does, "nginx" means "nginx.service". */
char *unit_name_complete(const char *name);
/* "/sys/fs/cgroup/a/" and "a" are "/a". */
char *cgroup_path_complete(const char *path);

/* The index of the value among @choices. */
bool read_choice(const struct node *node, const char *const *choices, int *ret_index,
		 GError **error);

bool read_size_within(const struct node *node, uint64_t min, uint64_t max, uint64_t *ret_bytes,
		      GError **error);
bool read_duration_within(const struct node *node, int64_t min, int64_t max, int64_t *ret_ns,
			  GError **error);
