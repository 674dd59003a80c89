/* Rules on journal entries, and on units that fail, which systemd reports in one. The journal is
 * files on disk, so the setup thread reads it.
 */
#include <errno.h>
#include <string.h>
#include <systemd/sd-journal.h>
#include <unistd.h>

#include "daemon/trigger/source.h"
#include "daemon/trigger/subject.h"

/* SD_MESSAGE_UNIT_FAILURE_RESULT */
#define UNIT_FAILED "MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c"
#define MAX_FIELD_SIZE 4096
#define MAX_REASON_LENGTH 500
/* Then the thread's other work gets a turn. */
#define ENTRIES_AT_ONCE 1024

struct journal_source {
	struct event_source source;
	struct rule *rule;
	sd_journal *journal;
	struct watch watch;
	struct timer more;
	int64_t opened_ns;
	sd_id128_t boot;
	struct event event; /* that is being handed over */
};

static char *field(sd_journal *journal, const char *name)
{
	size_t size, prefix = strlen(name) + 1;
	const void *data;

	if (sd_journal_get_data(journal, name, &data, &size) < 0)
		return NULL;
	return g_strndup((const char *)data + prefix, MIN(size - prefix, MAX_FIELD_SIZE));
}

static int number_field(sd_journal *journal, const char *name)
{
	g_autofree char *text = field(journal, name);
	gint64 number = -1;

	if (text)
		g_ascii_string_to_signed(text, 10, 0, INT_MAX, &number, NULL);
	return (int)number;
}

static char *match_failure(const struct journal_source *source)
{
	const struct rule_config *config = source->rule->config;
	g_autofree char *unit = field(source->journal, "UNIT");
	g_autofree char *result = field(source->journal, "UNIT_RESULT");

	if (!unit || !patterns_match(config->failed_units, unit) ||
	    !patterns_match(config->units, unit))
		return NULL;
	return g_strdup_printf("%s failed with result '%s'", unit, result ?: "unknown");
}

static char *match_entry(const struct journal_source *source)
{
	const struct rule_config *config = source->rule->config;
	g_autofree char *message = field(source->journal, "MESSAGE");
	g_autofree char *identifier = field(source->journal, "SYSLOG_IDENTIFIER");
	g_autofree char *comm = field(source->journal, "_COMM");
	g_autofree char *cgroup = field(source->journal, "_SYSTEMD_CGROUP");
	g_autofree char *unit = field(source->journal, "_SYSTEMD_UNIT");

	if (!message || number_field(source->journal, "_PID") == getpid() ||
	    number_field(source->journal, "PRIORITY") > config->journal.priority ||
	    !patterns_match(config->journal.identifiers, identifier) ||
	    !facts_match(config,
			 &(struct thread_facts){ .comm = comm, .cgroup = cgroup, .unit = unit }) ||
	    (config->journal.match && !g_regex_match(config->journal.match, message, 0, NULL)))
		return NULL;
	return g_strdup_printf("%s: %.*s", identifier ?: comm ?: "journal", MAX_REASON_LENGTH, message);
}

static void hand_over(void *context)
{
	struct journal_source *source = context;

	gate_checked_event(source->rule, &source->event);
}

static void take_entry(struct journal_source *source)
{
	bool is_failure = source->rule->config->kind == RULE_UNIT_FAILED;
	g_autofree char *reason = NULL;
	uint64_t microseconds;
	sd_id128_t boot;
	int tid;

	/* Old entries come by again when the journal moves from /run to /var. */
	if (sd_journal_get_monotonic_usec(source->journal, &microseconds, &boot) < 0 ||
	    !sd_id128_equal(boot, source->boot) ||
	    (int64_t)microseconds * NS_PER_US < source->opened_ns)
		return;
	reason = is_failure ? match_failure(source) : match_entry(source);
	if (!reason)
		return;
	tid = is_failure ? -1 : number_field(source->journal, "_PID");
	source->event = (struct event){
		tid, tid, -1, (int64_t)microseconds * NS_PER_US, describe_by_text, .detail = reason
	};
	thread_call(source->rule->gate->thread, hand_over, source);
}

static void read_entries(void *context)
{
	struct journal_source *source = context;

	for (int i = 0; i < ENTRIES_AT_ONCE; i++) {
		if (sd_journal_next(source->journal) <= 0)
			return;
		take_entry(source);
	}
	timer_set(&source->more, now_ns());
}

static void journal_ready(void *context, UNUSED uint32_t events)
{
	struct journal_source *source = context;

	sd_journal_process(source->journal);
	read_entries(source);
}

static void source_free(struct event_source *base)
{
	struct journal_source *source = (struct journal_source *)base;

	watch_stop(&source->watch);
	timer_close(&source->more);
	sd_journal_close(source->journal);
	g_free(source);
}

/* Matches go on after the seek: with none so far, there would be no last entry to stand on. */
static int open_journal(struct journal_source *source)
{
	int result = sd_journal_open(&source->journal, SD_JOURNAL_LOCAL_ONLY);
	int fd = result < 0 ? result : sd_journal_get_fd(source->journal);

	if (fd < 0)
		return fd;
	source->watch = (struct watch){ .fd = fd,
					.events = (uint32_t)sd_journal_get_events(source->journal),
					.ready = journal_ready,
					.context = source };
	sd_journal_seek_tail(source->journal);
	sd_journal_previous(source->journal);
	if (source->rule->config->kind == RULE_UNIT_FAILED) {
		sd_journal_add_match(source->journal, UNIT_FAILED, 0);
		sd_journal_add_match(source->journal, "_PID=1", 0);
	}
	return sd_id128_get_boot(&source->boot);
}

struct event_source *journal_source_open(struct rule *rule, const struct source_context *context,
					 GError **error)
{
	struct journal_source *source;

	if (access("/run/systemd/journal/socket", F_OK) < 0) {
		set_error(error, 0, "systemd's journal is not running");
		return NULL;
	}
	source = g_new0(struct journal_source, 1);
	source->source.free = source_free;
	source->rule = rule;
	source->opened_ns = now_ns();
	errno = -open_journal(source);
	if (errno > 0)
		set_error_errno(error, "cannot read the journal");
	if (*error || !timer_open(&source->more, read_entries, source, error)) {
		source_free(&source->source);
		return NULL;
	}
	watch_start(&source->watch, context->setup);
	watch_start(&source->more.watch, context->setup);
	return &source->source;
}
