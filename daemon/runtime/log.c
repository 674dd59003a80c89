#include "daemon/runtime/log.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

static bool stderr_is_journal(void)
{
	g_autofree char *stream = NULL;
	struct stat status;

	if (fstat(STDERR_FILENO, &status) < 0)
		return false;
	stream = g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return g_strcmp0(g_getenv("JOURNAL_STREAM"), stream) == 0;
}

static bool send_to_journal(int priority, const struct log_session *session, const char *text)
{
	g_autoptr(GPtrArray) fields = g_ptr_array_new_with_free_func(g_free);
	g_autofree struct iovec *parts = NULL;

	g_ptr_array_add(fields, g_strconcat("MESSAGE=", text, NULL));
	g_ptr_array_add(fields, g_strdup_printf("PRIORITY=%d", priority));
	g_ptr_array_add(fields, g_strdup("SYSLOG_IDENTIFIER=backtraild"));
	if (session->message_id)
		g_ptr_array_add(fields, g_strconcat("MESSAGE_ID=", session->message_id, NULL));
	if (session->id)
		g_ptr_array_add(fields, g_strdup_printf("BACKTRAIL_SESSION=%" PRId64, session->id));
	if (session->rule)
		g_ptr_array_add(fields, g_strconcat("BACKTRAIL_RULE=", session->rule, NULL));
	for (char *const *fact = session->facts; fact && *fact; fact++)
		g_ptr_array_add(fields, g_strdup(*fact));
	parts = g_new(struct iovec, fields->len);
	for (unsigned i = 0; i < fields->len; i++)
		parts[i] = (struct iovec){ fields->pdata[i], strlen(fields->pdata[i]) };
	return sd_journal_sendv(parts, (int)fields->len) >= 0;
}

G_GNUC_PRINTF(3, 0)
static void log_entry(int priority, const struct log_session *session, const char *format,
		      va_list arguments)
{
	g_autofree char *text = g_strdup_vprintf(format, arguments);
	g_autofree char *safe = text_escape(text);

	if (!stderr_is_journal() || !send_to_journal(priority, session, safe))
		fprintf(stderr, "backtraild: %s%s\n", priority == LOG_WARNING ? "warning: " : "",
			safe);
}

void log_message(int priority, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_entry(priority, &(struct log_session){ 0 }, format, arguments);
	va_end(arguments);
}

void log_session(int priority, struct log_session session, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_entry(priority, &session, format, arguments);
	va_end(arguments);
}
