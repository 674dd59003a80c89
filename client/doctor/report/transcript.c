#include "client/doctor/report/transcript.h"

void transcript_add(struct transcript *transcript, enum style style, const char *label,
		    const char *format, ...)
{
	g_autofree char *text = NULL;
	char *line;

	FORMAT_ARGUMENTS(text, format);
	line = g_strdup_printf("%-12s %s", label, text);
	g_ptr_array_add(transcript->lines, line);
	if (transcript->is_silent)
		return;
	say(style, "%s\n", line);
	fflush(stdout);
}

/* A path may have spaces, so it is taken to reach to the end of its clause. */
char *without_paths(const char *message)
{
	g_autoptr(GRegex) path = g_regex_new(
		"(?<![^\\s'\"(])/(?!(proc|dev|sys/(bus|devices|kernel))/|sys/fs/cgroup(?!/))"
		".*?(?=[:;] |$)",
		G_REGEX_DOTALL, 0, NULL);
	g_autofree char *valid = g_utf8_make_valid(message, -1);

	return g_regex_replace_literal(path, valid, -1, 0, "(a path)", 0, NULL);
}
