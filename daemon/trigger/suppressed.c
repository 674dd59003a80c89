#include "daemon/trigger/suppressed.h"

#include "daemon/runtime/log.h"
#include "daemon/runtime/thread.h"

#define LOG_INTERVAL_NS (600 * NS_PER_S)
#define LOG_LIMIT ((struct limit){ 40, LOG_INTERVAL_NS })

static unsigned count_of_user(const struct suppressed *suppressed, uint32_t uid)
{
	unsigned count = 0;

	for (unsigned i = 0; i < suppressed->count; i++)
		count += suppressed->programs[i].program.uid == uid;
	return count;
}

/* The user who has the most loses their oldest, so that nobody can push out another's. */
static struct suppressed_program *make_room(struct suppressed *suppressed)
{
	struct suppressed_program *chosen = NULL;
	unsigned most = 0;

	if (suppressed->count < MAX_SUPPRESSED_PROGRAMS)
		return &suppressed->programs[suppressed->count++];
	for (unsigned i = 0; i < suppressed->count; i++) {
		struct suppressed_program *entry = &suppressed->programs[i];
		unsigned count = count_of_user(suppressed, entry->program.uid);

		if (!chosen || count > most ||
		    (count == most && entry->last_ns < chosen->last_ns)) {
			chosen = entry;
			most = count;
		}
	}
	return chosen;
}

static struct suppressed_program *entry_of(struct suppressed *suppressed,
					   const struct program *program)
{
	struct suppressed_program *entry;

	for (unsigned i = 0; i < suppressed->count; i++)
		if (suppressed->programs[i].program.key == program->key)
			return &suppressed->programs[i];
	entry = make_room(suppressed);
	*entry = (struct suppressed_program){ *program, .logged_ns = TIME_MIN };
	return entry;
}

static void write_line(void *context)
{
	g_autofree char *line = context;

	log_message(LOG_WARNING, "%s", line);
}

void suppressed_add(struct suppressed *suppressed, const char *rule, const struct program *program,
		    uint64_t count, const char *why)
{
	struct suppressed_program *entry = entry_of(suppressed, program);
	const int64_t now = now_ns();
	g_autofree char *name = NULL;

	entry->events += count;
	entry->last_ns = now;
	if (time_between(entry->logged_ns, now) < LOG_INTERVAL_NS ||
	    !limit_has_share(LOG_LIMIT, &suppressed->log_lines, program, now))
		return;
	entry->logged_ns = now;
	usage_add(&suppressed->log_lines, program, 1, now);
	name = program->uid == UNKNOWN_USER
		       ? g_strdup("a process that had ended")
		       : g_strdup_printf("%s (uid %" PRIu32 ")", program->name, program->uid);
	job_post(write_line,
		 g_strdup_printf("the rule '%s' suppressed a session of %s, %" PRIu64 " so far: %s",
				 rule, name, entry->events, why));
}

void suppressed_clear(struct suppressed *suppressed)
{
	usage_clear(&suppressed->log_lines);
}

void suppressed_status(const struct suppressed *suppressed, struct sheet row)
{
	struct sheet programs = sheet_set_array(row, "suppressed_programs");

	for (unsigned i = 0; i < suppressed->count; i++) {
		const struct suppressed_program *entry = &suppressed->programs[i];
		const bool is_known = entry->program.uid != UNKNOWN_USER;
		struct sheet program = sheet_append_object(programs);

		sheet_set_text(program, "name", is_known ? entry->program.name : NULL);
		sheet_set_id(program, "uid", is_known ? (int64_t)entry->program.uid : -1);
		sheet_set_count(program, "events", entry->events);
		sheet_set_time(program, "last_age_ns", now_ns() - entry->last_ns);
	}
}
