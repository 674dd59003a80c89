/* The kinds of evidence that a session can hold, each over a window of its own. */
#pragma once

#include <glib.h>

/* X(constant, sources.kind). Of those that say what ran, the more exact come first. */
#define SOURCE_KINDS(X)              \
	X(SOURCE_TRACE, "trace")     \
	X(SOURCE_COUNTS, "counts")   \
	X(SOURCE_SAMPLES, "samples") \
	X(SOURCE_WAITS, "waits")     \
	X(SOURCE_STACKS, "stacks")   \
	X(SOURCE_SPE, "spe")

#define SOURCE_CONSTANT(constant, name) constant,
enum source_kind { SOURCE_KINDS(SOURCE_CONSTANT) N_SOURCE_KINDS };
#undef SOURCE_CONSTANT

#define SOURCE_BIT(kind) (1U << (kind))
#define ALL_SOURCES (SOURCE_BIT(N_SOURCE_KINDS) - 1)

static inline const char *source_kind_name(enum source_kind kind)
{
#define SOURCE_NAME(constant, name) [constant] = (name),
	static const char *const names[] = { SOURCE_KINDS(SOURCE_NAME) };
#undef SOURCE_NAME

	return names[kind];
}

/* N_SOURCE_KINDS if there is none. */
static inline enum source_kind source_kind_named(const char *name)
{
	enum source_kind kind = 0;

	while (kind < N_SOURCE_KINDS && g_ascii_strcasecmp(name, source_kind_name(kind)) != 0)
		kind++;
	return kind;
}
