#include "common/cli/facts.h"

#include <string.h>

/* Encoded, all of them fit in what the daemon keeps of a worker's output. */
#define MAX_FACT_SIZE 1000

void facts_clear(struct facts *facts)
{
	for (int fact = 0; fact < N_FACTS; fact++)
		g_clear_pointer(&facts->values[fact], g_free);
}

const char *fact_name(enum fact fact)
{
	static const char *const names[N_FACTS] = {
		[FACT_PID] = "BACKTRAIL_PID",	  [FACT_PROCESS] = "BACKTRAIL_PROCESS",
		[FACT_UNIT] = "BACKTRAIL_UNIT",	  [FACT_SIGNAL] = "BACKTRAIL_SIGNAL",
		[FACT_FRAME] = "BACKTRAIL_FRAME",
	};

	return names[fact];
}

char *fact_text(const char *value)
{
	g_autofree char *start = g_strndup(value, MAX_FACT_SIZE);
	g_autofree char *safe = text_escape(start);

	return g_strconcat(safe, strlen(value) > MAX_FACT_SIZE ? "..." : "", NULL);
}

/* As in a URI, so that no name can pass for another part of the reply. */
void facts_reply(const struct facts *facts, FILE *out)
{
	for (int fact = 0; fact < N_FACTS; fact++) {
		g_autofree char *start = g_strndup(facts->values[fact], MAX_FACT_SIZE + 1);
		g_autofree char *encoded = start ? g_uri_escape_string(start, NULL, false) : NULL;

		if (encoded)
			fprintf(out, "\n%s=%s\n", fact_name((enum fact)fact), encoded);
	}
}

GStrv facts_from_reply(const char *reply)
{
	g_autoptr(GStrvBuilder) fields = g_strv_builder_new();

	for (int fact = 0; fact < N_FACTS; fact++) {
		g_autofree char *key = g_strconcat("\n", fact_name((enum fact)fact), "=", NULL);
		const char *line = strstr(reply, key), *start = line ? line + strlen(key) : NULL;
		g_autofree char *value =
			start ? g_uri_unescape_segment(start, start + strcspn(start, "\n"), NULL)
			      : NULL;
		g_autofree char *text = value ? fact_text(value) : NULL;
		g_autofree char *field = text ? g_strconcat(key + 1, text, NULL) : NULL;

		if (field)
			g_strv_builder_add(fields, field);
	}
	return g_strv_builder_end(fields);
}
