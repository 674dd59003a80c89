/* The files are called core.COMM.UID.BOOT.PID.MICROSECONDS, with a suffix if they are compressed.
 * Anyone may list them, which is not so of the journal's entries.
 */
#include "common/session/kept_core.h"

#include <stdlib.h>

#include "common/session/recorded_stack.h"
#include "common/session/thread_rank.h"

#define SYSTEMD_CORES "/var/lib/systemd/coredump"
/* The kernel gives the time in whole seconds, and a handler may put off the end by 30. */
#define EARLIEST_S (-2)
#define LATEST_S 32

static bool is_of_signal(struct session *session)
{
	AUTO(recorded_stack)
	struct recorded_stack *stack = recorded_stack_read(session, triggering_thread(session));

	return stack && stack->signal;
}

/* NULL if the session does not say which boot it is of. */
static GRegex *name_pattern(struct session *session)
{
	g_autoptr(sqlite3_stmt) row =
		session_query(session, "SELECT replace(boot_id, '-', '') FROM session", "");
	const char *boot = session_next(session, row) ? sql_text(row, 0, NULL) : NULL;
	g_autofree char *pattern = NULL;

	if (!boot || !g_regex_match_simple("^[0-9a-f]{32}\\z", boot, G_REGEX_RAW, 0))
		return NULL;
	pattern = g_strdup_printf("^core\\..*\\.\\d+\\.%s\\.%d\\.(\\d+)\\d{6}(\\.[a-z]\\w*)?\\z",
				  boot, triggering_thread(session)->pid);
	return g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
}

char *kept_core_find(struct session *session)
{
	const char *directory = getenv("BACKTRAIL_CORES") ?: SYSTEMD_CORES;
	g_autoptr(GDateTime) crash =
		session->wall_time ? g_date_time_new_from_iso8601(session->wall_time, NULL) : NULL;
	g_autoptr(GRegex) pattern = crash && is_of_signal(session) ? name_pattern(session) : NULL;
	g_autoptr(GPtrArray) names = pattern ? directory_names(directory, NULL) : NULL;

	for (unsigned i = 0; names && i < names->len; i++) {
		g_autoptr(GMatchInfo) match = NULL;
		g_autofree char *digits = NULL;
		int64_t seconds;

		if (!g_regex_match(pattern, names->pdata[i], 0, &match))
			continue;
		digits = g_match_info_fetch(match, 1);
		seconds = g_ascii_strtoll(digits, NULL, 10);
		if (seconds >= g_date_time_to_unix(crash) + EARLIEST_S &&
		    seconds <= g_date_time_to_unix(crash) + LATEST_S)
			return g_build_filename(directory, names->pdata[i], NULL);
	}
	return NULL;
}
