#include "common/cli/terminal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool colored;
static FILE *pager;

static void wait_for_pager(void)
{
	signal(SIGINT, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	fflush(stdout);
	close(STDOUT_FILENO);
	pclose(pager);
}

static void start_pager(void)
{
	const char *program = g_getenv("BACKTRAIL_PAGER") ?: g_getenv("PAGER");
	g_autofree char *less = program ? NULL : g_find_program_in_path("less");

	if (program ? !*program : !less)
		return;
	g_setenv("LESS", "FRX", false);
	pager = popen(program ?: "less", "we");
	if (pager) {
		dup2(fileno(pager), STDOUT_FILENO);
		atexit(wait_for_pager);
	}
}

void terminal_begin(const struct command *command)
{
	bool capable = isatty(STDOUT_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
	const char *no_color = g_getenv("NO_COLOR");

	if (command->color && strcmp(command->color, "auto") != 0)
		colored = strcmp(command->color, "always") == 0;
	else
		colored = capable && !(no_color && *no_color);
	if (capable && !command->no_pager && !command->json)
		start_pager();
}

char *terminal_capture(void (*print)(void *context), void *context)
{
	FILE *const real = stdout;
	const bool was_colored = colored;
	char *text = NULL;
	size_t size;

	/* glibc documents that the standard streams may be assigned to. */
	if (!(stdout = open_memstream(&text, &size)))
		out_of_memory();
	colored = true;
	print(context);
	if (fclose(stdout) != 0)
		out_of_memory();
	stdout = real;
	colored = was_colored;
	return text;
}

const char *terminal_style(enum style style)
{
	static const char *const sequences[] = {
		[STYLE_PLAIN] = "\033[0m",   [STYLE_BOLD] = "\033[1m",	 [STYLE_DIM] = "\033[2m",
		[STYLE_KERNEL] = "\033[36m", [STYLE_ALERT] = "\033[31m",
	};

	return colored ? sequences[style] : "";
}

void say(enum style style, const char *format, ...)
{
	size_t leading = strspn(format, "\n"), trailing = 0, length = strlen(format);
	g_autofree char *text = NULL, *safe = NULL;
	va_list list;

	va_start(list, format);
	text = g_strdup_vprintf(format, list);
	va_end(list);
	while (leading + trailing < length && format[length - trailing - 1] == '\n')
		trailing++;
	text[strlen(text) - trailing] = '\0';
	safe = text_escape(text + leading);
	printf("%.*s%s%s%s%s", (int)leading, format, style ? terminal_style(style) : "", safe,
	       style ? terminal_style(STYLE_PLAIN) : "", format + length - trailing);
}
