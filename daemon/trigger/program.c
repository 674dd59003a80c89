#include "daemon/trigger/program.h"

#include <string.h>

#include "daemon/runtime/proc.h"

#define FNV_OFFSET UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static uint64_t mix(uint64_t hash, uint64_t value)
{
	return (hash ^ value) * FNV_PRIME;
}

/* Workers, and the instances of a service, are often numbered. */
static uint64_t mix_without_digits(uint64_t hash, const char *text)
{
	for (; *text; text++)
		if (!g_ascii_isdigit(*text))
			hash = mix(hash, (uint8_t)*text);
	return mix(hash, 0);
}

/* A scope is left out, since a container has another each time that it is started again. */
struct program program_make(const char *name, uint32_t uid, uint64_t inode, const char *unit)
{
	uint64_t key = mix_without_digits(mix(mix(FNV_OFFSET, uid), inode), name);
	struct program program = { .uid = uid };

	if (unit && g_str_has_suffix(unit, ".service"))
		key = mix_without_digits(key, unit);
	program.key = key | 1;
	g_strlcpy(program.name, name, sizeof(program.name));
	return program;
}

/* The file is not asked for its inode, since it may be on a dead mount. */
struct program program_of_process(const struct thread_facts *facts)
{
	const int uid = facts ? proc_status_number(facts->pid, "Uid") : -1;

	return uid == -1 ? program_make("", UNKNOWN_USER, 0, NULL)
			 : program_make(facts->process_comm, (uint32_t)uid, 0, facts->unit);
}

struct program program_of_rule(const char *name)
{
	return program_make(name, 0, g_str_hash(name), NULL);
}
