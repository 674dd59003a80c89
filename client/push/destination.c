#include "client/push/destination.h"

#include <curl/curl.h>
#include <errno.h>
#include <string.h>

#include "client/push/credentials.h"

#define DEFAULT_DATABASE "backtrail"
#define DATABASE_PARAMETER "database="
#define MAX_REPLY_KEPT (64 * KIB)
#define MAX_REPLY_SHOWN 600
#define CONNECT_TIMEOUT_S 20L

/* A Distributed table would otherwise answer before its shards have the rows, and a user's profile
 * could let it drop rows or shards without a word.
 */
#define INSERT_PARAMETERS                                        \
	"&query=INSERT%20INTO%20sessions%20FORMAT%20JSONEachRow" \
	"&insert_distributed_sync=1&skip_unavailable_shards=0"   \
	"&input_format_allow_errors_num=0&input_format_allow_errors_ratio=0&wait_end_of_query=1"
/* A server that gathers inserts in memory may otherwise answer before it has written them. One that
 * is too old to do so refuses the setting.
 */
#define WAIT_SETTING "wait_for_async_insert"
#define UNKNOWN_SETTING "Code: 115"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl_url_cleanup)

struct destination {
	char *name;
	CURL *curl;
	struct curl_slist *headers;
	struct credentials *credentials;
	GString *reply;
	char problem[CURL_ERROR_SIZE];
};

static char *url_part(CURLU *url, CURLUPart which)
{
	char *part = NULL, *copy;

	curl_url_get(url, which, &part, CURLU_DEFAULT_PORT);
	copy = g_strdup(part ?: "");
	curl_free(part);
	return copy;
}

static bool names_a_database(const char *query)
{
	return g_regex_match_simple("^" DATABASE_PARAMETER "[\\w-]+$", query, G_REGEX_RAW, 0);
}

static char *spell_url(CURLU *url, GError **error)
{
	g_autofree char *scheme = url_part(url, CURLUPART_SCHEME);
	g_autofree char *host = url_part(url, CURLUPART_HOST);
	g_autofree char *port = url_part(url, CURLUPART_PORT);
	g_autofree char *path = url_part(url, CURLUPART_PATH);
	g_autofree char *query = url_part(url, CURLUPART_QUERY);
	g_autofree char *lower_host = g_ascii_strdown(host, -1);

	if (*query && !names_a_database(query)) {
		set_error(error, 0,
			  "the URL takes no parameter but " DATABASE_PARAMETER
			  "NAME; a user and password go in a file, with --credentials FILE");
		return NULL;
	}
	return g_strdup_printf("%s://%s:%s%s?%s", scheme, lower_host, port, path,
			       *query ? query : DATABASE_PARAMETER DEFAULT_DATABASE);
}

static char *parse_url(const char *given, GError **error)
{
	g_autofree char *text = g_strstrip(g_strdup(given));
	g_autoptr(CURLU) url = curl_url();
	CURLUcode code;

	/* Anywhere, since a password with a slash in it would pass for a path. */
	if (strchr(text, '@'))
		set_error(
			error, 0,
			"the URL may hold no user or password, as everyone can read a command's arguments; use --credentials FILE");
	else if (!g_regex_match_simple("^https?://", text, G_REGEX_CASELESS | G_REGEX_RAW, 0))
		set_error(error, 0, "the URL must start with http:// or https://");
	else if ((code = curl_url_set(url, CURLUPART_URL, text, 0)) != CURLUE_OK)
		set_error(error, 0, "the URL is not valid: %s", curl_url_strerror(code));
	else
		return spell_url(url, error);
	return NULL;
}

/* Hangs up on a reply that is too long to be ClickHouse's. */
static size_t keep_reply(char *bytes, UNUSED size_t one, size_t size, void *context)
{
	GString *reply = context;

	for (size_t i = 0; i < size; i++)
		g_string_append_c(reply, bytes[i] ?: '?');
	return reply->len < MAX_REPLY_KEPT ? size : 0;
}

static void set_options(struct destination *destination, int64_t timeout_ns)
{
	CURL *curl = destination->curl;

	/* As a form, which is libcurl's default, the rows would be read as parameters. */
	destination->headers = curl_slist_append(NULL, "Content-Type: application/x-ndjson");
	destination->headers = curl_slist_append(destination->headers, "Expect:");
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, destination->headers);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
			 (long)CLAMP(timeout_ns / NS_PER_MS, 1, INT32_MAX));
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, destination->problem);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_reply);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, destination->reply);
}

struct destination *destination_new(const char *url, int64_t timeout_ns, GError **error)
{
	AUTO(destination) struct destination *destination = g_new0(struct destination, 1);

	destination->reply = g_string_new(NULL);
	destination->name = parse_url(url, error);
	if (!destination->name)
		return NULL;
	destination->curl = curl_easy_init();
	if (!destination->curl)
		g_error("cannot start libcurl");
	set_options(destination, timeout_ns);
	return g_steal_pointer(&destination);
}

void destination_free(struct destination *destination)
{
	if (!destination)
		return;
	curl_easy_cleanup(destination->curl);
	curl_slist_free_all(destination->headers);
	credentials_free(destination->credentials);
	g_string_free(destination->reply, true);
	g_free(destination->name);
	g_free(destination);
}

const char *destination_name(const struct destination *destination)
{
	return destination->name;
}

bool destination_use_credentials(struct destination *destination, const char *path, GError **error)
{
	destination->credentials = credentials_read(path, error);
	if (!destination->credentials)
		return false;
	curl_easy_setopt(destination->curl, CURLOPT_USERNAME, destination->credentials->user);
	curl_easy_setopt(destination->curl, CURLOPT_PASSWORD, destination->credentials->password);
	return true;
}

void destination_trust(struct destination *destination, const char *path)
{
	curl_easy_setopt(destination->curl, CURLOPT_CAINFO, path);
	curl_easy_setopt(destination->curl, CURLOPT_CAPATH, NULL);
}

static const char *advice_for(long status)
{
	if (status / 100 == 2)
		return ", but not as ClickHouse does";
	if (status / 100 == 3)
		return " (redirects are not followed: give the final URL)";
	if (status == 401 || status == 403)
		return " (check --credentials, and that user's rights)";
	if (status == 404)
		return " (check the URL, and that schema.sql was run)";
	return status == 413 ? " (too large: raise the proxy's limit)" : "";
}

static bool fail_with_reply(struct destination *destination, long status, GError **error)
{
	GString *reply = destination->reply;

	/* A user who is refused may be a password in the wrong place. */
	if (destination->credentials)
		credentials_hide(destination->credentials, reply, status == 401 || status == 403);
	g_strstrip(g_strdelimit(reply->str, "\r\n", ' '));
	set_error(error, status == 413 ? EFBIG : 0, "%s answered %ld%s%s%.*s", destination->name,
		  status, advice_for(status), *reply->str ? ": " : "", MAX_REPLY_SHOWN, reply->str);
	return false;
}

static CURLcode post(struct destination *destination, const GString *rows, const char *parameters)
{
	g_autofree char *url = g_strconcat(destination->name, INSERT_PARAMETERS, parameters, NULL);
	CURL *curl = destination->curl;

	g_string_truncate(destination->reply, 0);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, rows->str);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)rows->len);
	return curl_easy_perform(curl);
}

static bool does_not_know_wait_setting(const char *reply)
{
	return g_str_has_prefix(reply, UNKNOWN_SETTING) && strstr(reply, WAIT_SETTING);
}

bool destination_insert(struct destination *destination, const GString *rows, GError **error)
{
	/* Each batch asks anew, since a balancer may lead to servers of several ages. */
	CURLcode code = post(destination, rows, "&" WAIT_SETTING "=1");
	long status = 0;

	if (does_not_know_wait_setting(destination->reply->str))
		code = post(destination, rows, "");
	curl_easy_getinfo(destination->curl, CURLINFO_RESPONSE_CODE, &status);
	if (destination->reply->len || (code == CURLE_OK && status != 200))
		return fail_with_reply(destination, status, error);
	return code == CURLE_OK ||
	       fail(error, "cannot push to %s: %s", destination->name,
		    *destination->problem ? destination->problem : curl_easy_strerror(code));
}
