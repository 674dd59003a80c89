#include <stdlib.h>
#include <string.h>

#include "client/support/listing.h"
#include "client/support/verbs.h"
#include "client/support/view.h"
#include "common/session/thread_rank.h"

#define ANY_PID INT32_MIN
#define NOT_A_TIME "'%s' is not a time, such as 2h, 14:30, yesterday or 2030-01-31T14:30"

struct choice {
	char *since, *until, *rule, *comm, *unit, *function;
	int pid, lines;
	gboolean check;
	int64_t since_us, until_us;
};

static void choice_clear(struct choice *choice)
{
	g_free(choice->since);
	g_free(choice->until);
	g_free(choice->rule);
	g_free(choice->comm);
	g_free(choice->unit);
	g_free(choice->function);
}

static bool parse_iso(const char *text, int64_t *ret_us)
{
	g_autoptr(GTimeZone) local = g_time_zone_new_local();
	g_autoptr(GDateTime) time = text ? g_date_time_new_from_iso8601(text, local) : NULL;

	if (time)
		*ret_us = g_date_time_to_unix(time) * G_USEC_PER_SEC +
			  g_date_time_get_microsecond(time);
	return time;
}

/* Seconds, or the whole time of day, may be left out. */
static bool parse_date(const char *text, int64_t *ret_us)
{
	g_autofree char *midnight = g_strconcat(text, "T00:00:00", NULL);
	g_autofree char *minute = g_strconcat(text, ":00", NULL);

	return parse_iso(text, ret_us) || parse_iso(midnight, ret_us) || parse_iso(minute, ret_us);
}

static bool parse_wall_time(const char *given, int64_t *ret_us)
{
	g_autofree char *text = g_strstrip(g_ascii_strup(given, -1));
	g_autoptr(GDateTime) now = g_date_time_new_now_local();
	g_autoptr(GDateTime) day =
		g_date_time_add_days(now, strcmp(text, "YESTERDAY") == 0 ? -1 : 0);
	g_autofree char *date = g_date_time_format(day, "%F"),
			*today_at = g_strconcat(date, "T", text, NULL);
	int64_t ago_ns = 0;

	if (strcmp(text, "TODAY") == 0 || strcmp(text, "YESTERDAY") == 0)
		return parse_date(date, ret_us);
	if (parse_date(text, ret_us) || (strchr(text, ':') && parse_date(today_at, ret_us)))
		return true;
	if (g_str_has_suffix(text, "AGO"))
		text[strlen(text) - strlen("AGO")] = '\0';
	if (strcmp(text, "NOW") != 0 && !parse_duration(text + (*text == '-'), &ago_ns, NULL))
		return false;
	*ret_us = g_get_real_time() - ago_ns / NS_PER_US;
	return true;
}

static bool unit_matches(const char *pattern, const char *unit)
{
	g_autofree char *service = g_strconcat(pattern, ".service", NULL);

	return unit &&
	       (g_pattern_match_simple(pattern, unit) || g_pattern_match_simple(service, unit));
}

static bool takes_thread(const struct choice *choice, const struct session_thread *thread)
{
	return (choice->pid < 0 || choice->pid == thread->pid) &&
	       (!choice->comm || comm_matches(choice->comm, thread->comm)) &&
	       (!choice->unit || unit_matches(choice->unit, thread->unit));
}

/* On a busy machine every process is in every session, so a session that a thread triggered counts
 * as that of its process alone.
 */
static bool takes_process(const struct choice *choice, struct session *session)
{
	const struct session_trigger *trigger = &session->trigger;
	const struct session_thread *triggering = triggering_thread(session);
	const GArray *threads = session_threads(session);
	const int pid = triggering		       ? triggering->pid
			: session_has_subject(session) ? trigger->pid
						       : -1;

	if (pid > 0 &&
	    takes_thread(choice, &(struct session_thread){ .pid = pid, .comm = trigger->process }))
		return true;
	for (unsigned i = 0; i < threads->len; i++) {
		const struct session_thread *thread =
			&g_array_index(threads, struct session_thread, i);

		if ((thread->pid == pid || !session_has_subject(session)) &&
		    takes_thread(choice, thread))
			return true;
	}
	return false;
}

/* Counts in @undecoded a session that might match if it were decoded. */
static bool takes(const struct choice *choice, const struct listing *listing, unsigned *undecoded)
{
	bool by_process = choice->pid >= 0 || choice->comm || choice->unit;
	g_autoptr(GArray) functions = NULL;
	int64_t us;

	if ((choice->since || choice->until) &&
	    !(parse_iso(listing->time, &us) && us >= choice->since_us && us <= choice->until_us))
		return false;
	if (choice->rule && !g_pattern_match_simple(choice->rule, listing_rule(listing) ?: ""))
		return false;
	if (!by_process && !choice->function)
		return true;
	if (!listing->session) {
		*undecoded += strcmp(listing->state, "damaged") != 0;
		return false;
	}
	if (choice->function)
		functions = session_match_functions(listing->session, choice->function);
	return (!functions || functions->len) &&
	       (!by_process || takes_process(choice, listing->session));
}

/* The triggering thread, or an import's busiest. Ranking, as the views do, would cost too much. */
static void read_process(struct session *session, char **ret_comm, int *ret_pid,
			 int64_t *ret_instructions)
{
	g_autoptr(sqlite3_stmt) query = session_query(
		session,
		"SELECT (SELECT sum(instructions) FROM streams), comm, pid FROM session"
		" LEFT JOIN threads ON tid = ?1 OR (?1 IS NULL AND origin IS NOT NULL AND tid > 0)"
		" ORDER BY threads.instructions DESC LIMIT 1",
		"n", session->trigger.tid);

	if (session_next(session, query)) {
		*ret_instructions = sql_int64(query, 0, -1);
		*ret_comm = g_strdup(sql_text(query, 1, session->trigger.process));
		*ret_pid = sql_int(query, 2, session->trigger.pid);
	}
}

static void print_listing(struct listing *listing, const struct store *store,
			  const struct store_survey *survey, GHashTable *sound_images,
			  struct table *table, struct json_stream *rows)
{
	g_autofree char *comm = NULL;
	int64_t instructions = -1;
	json_object *row;
	int pid = -1;

	if (listing->session)
		read_process(listing->session, &comm, &pid, &instructions);
	listing_complete(listing, store, survey, sound_images);
	if (!table) {
		row = listing_to_json(listing);
		json_set_text(row, "comm", comm);
		json_set_id(row, "pid", pid);
		json_set_id(row, "instructions", instructions);
		json_stream_add(rows, row);
		return;
	}
	table_row(table, listing->problem ? STYLE_ALERT : STYLE_PLAIN);
	table_id(table, listing->id);
	table_cell(table, listing->time ? "%.19sZ" : "%s", listing->time ?: "-");
	table_cell(table, "%s%s", listing->state, listing->kept ? ", kept" : "");
	table_text(table, format_size(listing->bytes).text);
	table_text(table, instructions < 0 ? NULL : format_count((uint64_t)instructions).text);
	table_text(table, listing_rule(listing));
	table_text(table, comm);
	table_text(table, listing->problem ?: listing->reason ?: listing->origin);
}

/* With this, the sizes of all sessions add up to the store's. */
static void print_other_space(const struct store_survey *survey)
{
	uint64_t bytes = 0;
	GHashTableIter each;
	void *image;

	g_hash_table_iter_init(&each, survey->images);
	while (g_hash_table_iter_next(&each, NULL, &image))
		if (!((const struct stored_image *)image)->sessions)
			bytes += ((const struct stored_image *)image)->bytes;
	fflush(stdout);
	if (bytes)
		fprintf(stderr,
			"The store takes %s, of which %s are copies of files in no session.\n",
			format_size(survey->bytes).text, format_size(bytes).text);
}

/* The index in @ids from which on no more sessions match than were asked for. */
static unsigned find_first_listed(const struct choice *choice, const struct store *store,
				  const GArray *ids)
{
	unsigned first = ids->len, undecoded = 0;

	if (ids->len <= (unsigned)choice->lines)
		return 0;
	for (int found = 0; first && found < choice->lines;) {
		AUTO(listing)
		struct listing *listing = listing_open(store, g_array_index(ids, int64_t, --first));

		found += listing && takes(choice, listing, &undecoded);
	}
	return first;
}

static void print_sessions(const struct command *command, const struct choice *choice,
			   const struct store *store, const GArray *ids)
{
	AUTO(store_survey) struct store_survey *survey = store_survey_new(store, NULL);
	AUTO(table) struct table *table = NULL;
	struct json_stream rows = { .out = stdout };
	g_autoptr(GHashTable) sound_images = choice->check ? g_hash_table_new(NULL, NULL) : NULL;
	unsigned undecoded = 0;
	bool any = false, no_store = warn_if_no_store(command, store);

	terminal_begin(command);
	if (!command->json)
		table = table_with_columns(
			">ID|TIME|STATE|>SIZE|>INSTRUCTIONS|RULE|PROCESS|REASON");
	for (unsigned i = find_first_listed(choice, store, ids); i < ids->len; i++) {
		AUTO(listing)
		struct listing *listing = listing_open(store, g_array_index(ids, int64_t, i));
		bool taken = listing && takes(choice, listing, &undecoded);

		any |= taken;
		if (taken)
			print_listing(listing, store, survey, sound_images, table, &rows);
		else if (listing && (strcmp(listing->state, "damaged") == 0 ||
				     (listing->session && listing->session->error)))
			log_warning("session %" PRId64 " is damaged, and was not searched",
				    listing->id);
	}
	if (undecoded)
		log_warning("%u %s not decoded, and so not searched", undecoded,
			    undecoded == 1 ? "session is" : "sessions are");
	if (command->json)
		json_stream_end(&rows);
	else if (!ids->len && !no_store)
		fprintf(stderr,
			"No sessions yet. `backtrail trigger` or `backtrail import` makes one.\n");
	else if (ids->len && !any)
		fprintf(stderr, "No session matches.\n");
	g_clear_pointer(&table, table_free);
	if (!command->json && survey)
		print_other_space(survey);
}

int verb_list(struct command *command)
{
	__attribute__((cleanup(choice_clear))) struct choice choice = {
		.pid = ANY_PID, .lines = INT_MAX, .since_us = INT64_MIN, .until_us = INT64_MAX
	};
	const GOptionEntry options[] = {
		{ "lines", 'n', 0, G_OPTION_ARG_INT, &choice.lines,
		  "Only the newest that match, this many", "N" },
		{ "since", 0, 0, G_OPTION_ARG_FILENAME, &choice.since,
		  "From this time on: 2h, 14:30, yesterday or a date", "TIME" },
		{ "until", 0, 0, G_OPTION_ARG_FILENAME, &choice.until, "Up to this time", "TIME" },
		{ "rule", 0, 0, G_OPTION_ARG_FILENAME, &choice.rule, "Made by this rule", "NAME" },
		{ "comm", 0, 0, G_OPTION_ARG_FILENAME, &choice.comm,
		  "About a process with this name", "NAME" },
		{ "process", 0, 0, G_OPTION_ARG_FILENAME, &choice.comm, "The same as --comm",
		  "NAME" },
		{ "pid", 0, 0, G_OPTION_ARG_INT, &choice.pid, "About this process", "PID" },
		{ "unit", 0, 0, G_OPTION_ARG_FILENAME, &choice.unit, "About this systemd unit",
		  "NAME" },
		{ "function", 0, 0, G_OPTION_ARG_FILENAME, &choice.function,
		  "In which this function ran", "NAME" },
		{ "check", 0, 0, G_OPTION_ARG_NONE, &choice.check,
		  "Read each session whole, to find any damage", NULL },
		{ 0 },
	};
	AUTO(store) struct store *store = NULL;
	g_autoptr(GError) error = NULL;
	g_autoptr(GArray) ids = NULL;
	g_autofree char *path = NULL;

	if (!command_parse(command, options, 0, 0))
		return EXIT_USAGE;
	if (choice.since && !parse_wall_time(choice.since, &choice.since_us))
		return command_misused(command, "--since: " NOT_A_TIME, choice.since);
	if (choice.until && !parse_wall_time(choice.until, &choice.until_us))
		return command_misused(command, "--until: " NOT_A_TIME, choice.until);
	if (choice.since_us > choice.until_us)
		return command_misused(command, "--since is later than --until");
	if (choice.pid < 0 && choice.pid != ANY_PID)
		return command_misused(command, "--pid cannot be negative");
	if (choice.lines < 1)
		return command_misused(command, "--lines must be at least 1");
	path = store_choose(command->store, false);
	store = store_open(path, false, &error);
	if (!store || !(ids = store_list(store, &error)))
		return command_failed(error);
	print_sessions(command, &choice, store, ids);
	return EXIT_SUCCESS;
}
