/* Which image gdb has at which address.
 *
 * The program is a library to gdb like any other, so that an exec or a dlclose() within the trace
 * only changes the list. The map starts from the session's mappings, but the ranges decide: one
 * that it does not hold puts its image in the place of whatever was there.
 */
#pragma once

#include "common/session/session.h"
#include "daemon/worker/replay/replay.h"

/* In the directory: separate debug files, by build id. */
#define DEBUG_SUBDIRECTORY "debug"

struct code_map;

/* gdb's files are made in @directory, when they are first listed. */
struct code_map *code_map_new(struct session *session, struct replay *replay,
			      const char *directory);
void code_map_free(struct code_map *map);

/* Add what @pid had mapped, and prefer what it had at @ns. */
void code_map_add_process(struct code_map *map, int pid, int64_t ns);

/* A range without an image is always held. */
bool code_map_holds(struct code_map *map, const struct replay_range *range);
/* Returns whether that changed the map. */
bool code_map_take(struct code_map *map, const struct replay_range *range);

/* Read what no program can write, code and constants, if it was mapped when the range @then ran.
 * That may be NULL. Returns how many bytes are known.
 */
size_t code_map_read(const struct code_map *map, const struct replay_range *then, uint64_t address,
		     uint8_t *bytes, size_t size);

/* gdb's <library-list>. */
bool code_map_list(struct code_map *map, GString *xml, GError **error);
