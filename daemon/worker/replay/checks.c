#include "daemon/worker/replay/checks.h"

#include <errno.h>

#include "daemon/worker/formats/branch_list.h"

bool has_counts_only(const struct session *session)
{
	return g_strcmp0(session->source, BRANCH_LIST_SOURCE) == 0;
}

bool check_has_trace(const struct session *session, GError **error)
{
	if (has_counts_only(session))
		return fail(error, "%s came from a branch list, and has counts but no trace",
			    session_name(session->store, session->id).text);
	return session_check_exact(session, error);
}

GPtrArray *choose_traced_threads(struct session *session, struct filter *filter, GError **error)
{
	return check_has_trace(session, error)
		       ? filter_threads(filter, session, FILTER_ONE_THREAD, error)
		       : NULL;
}

bool check_has_spe(const struct session *session, GError **error)
{
	return session->reach[SOURCE_SPE].is_held ||
	       fail(error, "%s has nothing from SPE",
		    session_name(session->store, session->id).text);
}

bool choose_spe(const struct session *session, const char *source, bool *ret_is_spe, GError **error)
{
	const enum source_kind kind =
		source_kind_named(source
					  ?: session->best_source != SOURCE_TRACE &&
						     session->reach[SOURCE_SPE].is_held
					     ? "spe"
					     : "trace");

	*ret_is_spe = kind == SOURCE_SPE;
	if (kind != SOURCE_SPE && kind != SOURCE_TRACE) {
		set_error(error, EINVAL, "--source takes trace or spe, not '%s'", source);
		return false;
	}
	return *ret_is_spe ? check_has_spe(session, error) : session_check_exact(session, error);
}

bool check_stream(struct session *session, int64_t stream, GError **error)
{
	g_autoptr(sqlite3_stmt) row =
		session_query(session, "SELECT 1 FROM streams WHERE id = ?", "l", stream);

	if (stream == ALL_STREAMS || session_next(session, row))
		return true;
	return session_check(session, error) &&
	       fail(error,
		    "%s has no stream %" PRId64 "; the relation 'streams' lists those that it has",
		    session_name(session->store, session->id).text, stream);
}
