/* backtrail-fetch: fills the cache of debug files for the daemon, which has no network. It is told
 * only build ids, and has no right but to the network and that directory.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/cli/fetch_request.h"
#include "daemon/fetch/cache.h"
#include "daemon/fetch/download.h"

struct fetcher {
	GPtrArray *servers; /* that may still answer */
	int64_t deadline_us;
};

static void reply(const char *word, const char *text)
{
	g_autofree char *safe = text_escape(text);

	printf("%s%s\n", word, safe);
	fflush(stdout);
}

static bool fetch_from(const struct fetcher *fetcher, const char *server, const char *build_id,
		       GError **error)
{
	const uint64_t room = cache_make_room();
	AUTO_FD int draft = cache_open_draft(error);

	return draft >= 0 &&
	       download_run(
		       (struct download){ server, build_id, draft, room, fetcher->deadline_us },
		       error) &&
	       cache_publish(draft, build_id, error);
}

/* A server that is down says nothing about the build, so the next session asks again. */
static void fetch(struct fetcher *fetcher, const char *build_id)
{
	g_autoptr(GString) causes = g_string_new(build_id);
	bool was_refused = false;

	if (!fetcher->servers->len || g_get_monotonic_time() >= fetcher->deadline_us ||
	    cache_was_tried(build_id))
		return;
	for (unsigned i = 0; i < fetcher->servers->len; i++) {
		g_autoptr(GError) error = NULL;

		if (fetch_from(fetcher, fetcher->servers->pdata[i], build_id, &error)) {
			reply(FETCH_DONE, build_id);
			return;
		}
		g_string_append_printf(causes, "%s%s", causes->len > strlen(build_id) ? "; " : ": ",
				       error->message);
		if (error->code == EHOSTUNREACH)
			g_ptr_array_remove_index(fetcher->servers, i--);
		else
			was_refused = true;
	}
	if (was_refused)
		cache_note_failure(build_id);
	reply(FETCH_FAILED, causes->str);
}

static const char *value_of(const char *line, const char *word)
{
	return g_str_has_prefix(line, word) ? line + strlen(word) : NULL;
}

static bool take_line(struct fetcher *fetcher, const char *line, GError **error)
{
	const char *value;

	if ((value = value_of(line, FETCH_CACHE)))
		return chdir(value) == 0 || fail_errno(error, "cannot enter %s", value);
	if ((value = value_of(line, FETCH_SERVER)))
		g_ptr_array_add(fetcher->servers, g_strdup(value));
	else if ((value = value_of(line, FETCH_BUILD)) && build_id_is_valid(value))
		fetch(fetcher, value);
	else
		return fail(error, "'%s' is no request", line);
	return true;
}

int main(int argc, UNUSED char **argv)
{
	g_autoptr(GPtrArray) servers = g_ptr_array_new_with_free_func(g_free);
	struct fetcher fetcher = { servers, g_get_monotonic_time() +
						    (int64_t)FETCH_PATIENCE_S * G_USEC_PER_SEC };
	g_autoptr(GError) error = NULL;
	g_autofree char *line = NULL;
	size_t room = 0;

	program_begin("backtrail");
	if (argc > 1) {
		log_error("backtraild runs this program; there is no need to run it by hand");
		return EXIT_USAGE;
	}
	while (!error && getline(&line, &room, stdin) > 0)
		take_line(&fetcher, g_strchomp(line), &error);
	if (error)
		reply(FETCH_FAILED, error->message);
	return EXIT_SUCCESS;
}
