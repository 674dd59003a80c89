#include "client/push/credentials.h"

#include <string.h>
#include <sys/stat.h>

#define MAX_FILE_SIZE 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HIDDEN "[hidden]"

static bool read_text(const char *path, char text[MAX_FILE_SIZE + 1], GError **error)
{
	g_autoptr(FILE) file = fopen(path, "re");
	size_t size = file ? fread(text, 1, MAX_FILE_SIZE + 1, file) : 0;
	struct stat status;

	if (!file || ferror(file))
		return fail_errno(error, "cannot read the credentials file");
	if (size > MAX_FILE_SIZE)
		return fail(error, "the credentials file is longer than %d bytes", MAX_FILE_SIZE);
	if (!g_utf8_validate_len(text, size, NULL))
		return fail(error, "the credentials file is not UTF-8 text; save it as that");
	if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
	    status.st_mode & S_IROTH)
		log_warning("every user may read the credentials file; `chmod 600` closes it");
	text[size] = '\0';
	return true;
}

/* The one line that is neither blank nor a comment, or NULL. */
static char *only_line(char **lines)
{
	char *found = NULL;

	for (; *lines; lines++) {
		if (!*g_strstrip(*lines) || **lines == '#')
			continue;
		if (found)
			return NULL;
		found = *lines;
	}
	return found;
}

struct credentials *credentials_read(const char *path, GError **error)
{
	char text[MAX_FILE_SIZE + 1], *line, *colon;
	struct credentials *credentials;
	g_auto(GStrv) lines = NULL;

	if (!read_text(path, text, error))
		return NULL;
	line = text + (g_str_has_prefix(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
	lines = g_strsplit_set(line, "\r\n", -1);
	line = only_line(lines);
	colon = line ? strchr(line, ':') : NULL;
	if (!colon || colon == line) {
		set_error(error, 0, "the credentials file must hold one line, USER:PASSWORD");
		return NULL;
	}
	credentials = g_new(struct credentials, 1);
	credentials->user = g_strchomp(g_strndup(line, (size_t)(colon - line)));
	credentials->password = g_strchug(g_strdup(colon + 1));
	return credentials;
}

void credentials_free(struct credentials *credentials)
{
	if (!credentials)
		return;
	g_free(credentials->user);
	g_free(credentials->password);
	g_free(credentials);
}

void credentials_hide(const struct credentials *credentials, GString *text, bool user_too)
{
	g_autofree char *pair = g_strconcat(credentials->user, ":", credentials->password, NULL);
	g_autofree char *header = g_base64_encode((const guchar *)pair, strlen(pair));

	g_string_replace(text, header, HIDDEN, 0);
	if (*credentials->password)
		g_string_replace(text, credentials->password, HIDDEN, 0);
	if (user_too)
		g_string_replace(text, credentials->user, HIDDEN, 0);
}
