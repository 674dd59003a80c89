/* Within its unit neither the daemon nor any child has a network, so there systemd starts the
 * fetcher, in a unit of its own, for each connection to a socket. Otherwise it is a child.
 */
#include "daemon/sessions/fetch_job.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/cli/fetch_request.h"
#include "common/store/raw.h"
#include "daemon/runtime/log.h"

#define FETCH_USER "backtrail-fetch"
#define FETCH_MEMORY (256 * MIB)
#define TIMEOUT_NS ((FETCH_PATIENCE_S + 10) * NS_PER_S)
#define CACHE_MODE 0711

/* The worker names images, and not build ids, so that it cannot send a server what it likes. */
static unsigned add_builds(GString *request, const char *raw_path, const char *wanted)
{
	g_autoptr(sqlite3) raw = sql_open(raw_path, &raw_format, NULL);
	unsigned count = 0;
	char *end;

	for (; raw && *wanted == ' ' && count < MAX_FETCHED_BUILDS; wanted = end) {
		const int64_t id = g_ascii_strtoll(wanted + 1, &end, 10);
		g_autoptr(sqlite3_stmt) image =
			sql_query(raw, NULL, "SELECT build_id FROM images WHERE id = ?", "l", id);

		if (image && sql_next(image) && build_id_is_valid(sql_text(image, 0, ""))) {
			g_string_append_printf(request, FETCH_BUILD "%s\n", sql_text(image, 0, ""));
			count++;
		}
	}
	return count;
}

static bool ask_service(const char *path, const GString *request, GString *reply, GError **error)
{
	AUTO_FD int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	g_strlcpy(address.sun_path, path, sizeof(address.sun_path));
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    send(fd, request->str, request->len, MSG_NOSIGNAL) != (ssize_t)request->len ||
	    shutdown(fd, SHUT_WR) < 0)
		return fail_errno(error, "cannot ask backtrail-fetch.socket at %s", path);
	return sandbox_read_output(fd, TIMEOUT_NS, reply) ||
	       fail(error, "backtrail-fetch did not finish");
}

static bool ask_child(const char *cache, const GString *request, GString *reply, GError **error)
{
	const struct worker_config limits = { (char *)FETCH_USER, FETCH_MEMORY, TIMEOUT_NS };
	AUTO_FD int input = memfd_create("request", MFD_CLOEXEC);
	const bool is_new = mkdir(cache, CACHE_MODE) == 0;
	AUTO_FD int directory = open(cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	const struct sandbox_job job = { .arguments = (const char *[]){ NULL },
					 .input = input,
					 .directory = directory,
					 .captured = STDOUT_FILENO,
					 .timeout_ns = TIMEOUT_NS,
					 .is_fetcher = true };

	if (directory < 0 || (is_new && fchmod(directory, CACHE_MODE) < 0))
		return fail_errno(error, "cannot open %s", cache);
	if (!write_all(input, request->str, request->len) || lseek(input, 0, SEEK_SET) < 0)
		return fail_errno(error, "cannot write the request");
	return sandbox_run(&limits, &job, reply, error);
}

static bool take_reply(const char *reply)
{
	g_auto(GStrv) lines = g_strsplit(reply, "\n", -1);
	bool has_gained = false;

	for (char **line = lines; *line; line++) {
		has_gained |= g_str_has_prefix(*line, FETCH_DONE);
		if (g_str_has_prefix(*line, FETCH_FAILED))
			log_message(LOG_NOTICE, "no debug file was fetched: %s",
				    *line + strlen(FETCH_FAILED));
	}
	return has_gained;
}

bool fetch_wanted_names(const struct config *config, const char *raw_path, const char *output)
{
	const char *wanted = strstr(output, NAMES_WANTED),
		   *service = g_getenv("BACKTRAIL_FETCH_SOCKET");
	g_autoptr(GString) request = g_string_new(NULL), reply = g_string_new(NULL);
	g_autoptr(GError) error = NULL;

	if (!config->symbols.servers || !wanted)
		return false;
	g_string_printf(request, FETCH_CACHE "%s\n", config->symbols.cache);
	for (char **server = config->symbols.servers; *server; server++)
		g_string_append_printf(request, FETCH_SERVER "%s\n", *server);
	if (!add_builds(request, raw_path, wanted + strlen(NAMES_WANTED)))
		return false;
	if (!(service ? ask_service(service, request, reply, &error)
		      : ask_child(config->symbols.cache, request, reply, &error)))
		log_message(LOG_WARNING, "cannot fetch debug files: %s", error->message);
	return take_reply(reply->str);
}
