/* Whose session it is, as the limits count: a program is the same from one of its runs to the next.
 */
#pragma once

#include "daemon/tracker/facts.h"

#define UNKNOWN_USER UINT32_MAX
/* The kernel keeps this much of a process's name. */
#define COMM_LENGTH 15

struct program {
	uint64_t key; /* never 0 */
	uint32_t uid;
	char name[COMM_LENGTH + 1];
};

/* Programs differ by their user, their file, their service, or their name without its digits.
 * @inode may be 0, and @unit NULL.
 */
struct program program_make(const char *name, uint32_t uid, uint64_t inode, const char *unit);
/* It reads /proc. Those that are gone, or have no @facts, count as one program without a name. */
struct program program_of_process(const struct thread_facts *facts);
/* For events that are no program's doing. */
struct program program_of_rule(const char *name);

static inline bool program_is_unprivileged(const struct program *program)
{
	return program->uid != 0;
}
