#include "client/doctor/findings.h"

#include "common/cli/terminal.h"

void report(struct findings *findings, enum verdict verdict, const char *check, const char *remedy,
	    const char *format, ...)
{
	static const char *const names[] = { "ok", "warning", "problem" };
	static const enum style styles[] = { STYLE_PLAIN, STYLE_BOLD, STYLE_ALERT };
	json_object *row = findings->rows ? json_append_object(findings->rows) : NULL;
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	if (row) {
		json_set_text(row, "check", check);
		json_set_text(row, "verdict", names[verdict]);
		json_set_text(row, "finding", text);
		json_set_text(row, "remedy", remedy);
		return;
	}
	say(styles[verdict], "%-8s %s\n", names[verdict], text);
	if (remedy)
		say(STYLE_PLAIN, "%-8s Remedy: %s\n", "", remedy);
	fflush(stdout);
}
