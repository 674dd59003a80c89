#include "daemon/fetch/download.h"

#include <curl/curl.h>
#include <errno.h>

#include "common/base/units.h"

#define CONNECT_TIMEOUT_S 5L
/* A server may have to unpack a package first. */
#define SILENCE_S 30L
#define MAX_REDIRECTS 5L
#define HTTP_NOT_FOUND 404

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURL, curl_easy_cleanup)

struct receiver {
	int fd, write_errno;
	uint64_t room, size;
};

static size_t receive(char *bytes, UNUSED size_t one, size_t size, void *context)
{
	struct receiver *receiver = context;

	receiver->size += size;
	if (receiver->size > receiver->room)
		return 0;
	receiver->write_errno = write_all(receiver->fd, bytes, size) ? 0 : errno;
	return receiver->write_errno ? 0 : size;
}

static void set_limits(CURL *curl, const struct download *download)
{
	const int64_t left_ms = (download->deadline_us - g_get_monotonic_time()) / 1000;

	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, SILENCE_S);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MAX(left_ms, 1));
	curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)MAX(download->room, 1));
	curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
}

bool download_run(struct download download, GError **error)
{
	g_autofree char *url =
		g_strconcat(download.server, g_str_has_suffix(download.server, "/") ? "" : "/",
			    "buildid/", download.build_id, "/debuginfo", NULL);
	struct receiver receiver = { download.fd, .room = download.room };
	g_autoptr(CURL) curl = allocated(curl_easy_init());
	long status = 0;
	CURLcode code;

	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
	curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
	curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
	set_limits(curl, &download);
	code = curl_easy_perform(curl);
	curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
	if (code == CURLE_OK)
		return true;
	if (status == HTTP_NOT_FOUND)
		return fail(error, "%s does not have it", download.server);
	if (code == CURLE_HTTP_RETURNED_ERROR)
		return fail(error, "%s answered with status %ld", download.server, status);
	if (code == CURLE_FILESIZE_EXCEEDED || receiver.size > receiver.room)
		return fail(error, "the cache has room for only %s",
			    format_size(download.room).text);
	if (receiver.write_errno)
		return fail(error, "cannot write to the cache: %s",
			    g_strerror(receiver.write_errno));
	set_error(error, status ? 0 : EHOSTUNREACH, "%s: %s", download.server,
		  curl_easy_strerror(code));
	return false;
}
