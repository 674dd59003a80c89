#include "daemon/worker/verbs.h"

#include <errno.h>

int worker_failed(const struct command *command, const GError *error)
{
	if (g_error_matches(error, BACKTRAIL_ERROR, EINVAL))
		return command_misused(command, "%s", error->message);
	return command_failed(error);
}

bool check_stream(struct session *session, int64_t stream, GError **error)
{
	g_autoptr(sqlite3_stmt) row =
		session_query(session, "SELECT 1 FROM streams WHERE id = ?", "l", stream);

	if (stream == ALL_STREAMS || session_next(session, row))
		return true;
	return session_check(session, error) &&
	       fail(error,
		    "session %" PRId64 " has no stream %" PRId64
		    "; the relation 'streams' lists those that it has",
		    session->id, stream);
}
