#include "client/views/account_text.h"

#include "client/support/describe.h"
#include "client/support/table.h"
#include "common/base/units.h"

#define NAMES_IN_SUMMARY 5
#define NAMES_IN_TABLE 8
/* What a slow call called says more than the depths of a library do. */
#define OUTER_NAMES 3
/* In per cent: a smaller part is left to the table, unless it is exact. */
#define SUMMARY_SHARE 5

char *tid_describe(struct session *session, int tid, int64_t ns)
{
	const struct session_thread *thread = session_thread_by_tid(session, tid, ns);

	return thread ? thread_describe(thread) : unseen_thread_describe(tid);
}

static double share_of(const struct account *account, const struct account_part *part)
{
	return 100.0 * (double)part->ns / (double)time_between(account->from_ns, account->until_ns);
}

static const char *basis_of(const struct account_part *part)
{
	if (part->source != N_SOURCE_KINDS)
		return source_kind_name(part->source);
	return part->kind == PART_OFF_CPU ? "switches" : NULL;
}

static void append_place(GString *text, const struct account *account,
			 const struct account_part *part, unsigned max_names)
{
	const unsigned outer_names = account->is_of_call ? OUTER_NAMES : 0;
	g_autofree char *path =
		part->path ? path_describe(part->path, max_names, outer_names) : NULL;
	g_autofree char *other = part->other_tid > 0 ? tid_describe(account->session,
								    part->other_tid, part->until_ns)
						     : NULL;

	if (path)
		g_string_append_printf(text, " in %s", path);
	if (other && part->kind == PART_WAITING)
		g_string_append_printf(text, ", woken by %s", other);
	else if (other)
		g_string_append_printf(text,
				       part->count > 1 ? ", at its longest while %s ran instead"
						       : ", while %s ran instead",
				       other);
}

char *account_describe(const struct account *account)
{
	static const char *const words[] = {
		[PART_WAITING] = "waiting",	[PART_TRACED] = "exact,",
		[PART_OFF_CPU] = "off the CPU", [PART_SAMPLED] = "sampled",
		[PART_UNKNOWN] = "unknown",
	};
	GString *text = g_string_new(NULL);

	for (unsigned i = 0; i < account->parts->len; i++) {
		const struct account_part *part = account_part_at(account, i);
		const bool is_last = part->kind == PART_TRACED &&
				     part->until_ns == account->until_ns &&
				     part->from_ns > account->from_ns &&
				     part->ns == part->until_ns - part->from_ns;

		if (i && share_of(account, part) < SUMMARY_SHARE &&
		    (part->kind != PART_TRACED || (!is_last && share_of(account, part) < 1)))
			continue;
		g_string_append_printf(text, "%s%s%s %s", text->len ? "; " : "",
				       is_last ? "the last " : "", format_duration(part->ns).text,
				       words[part->kind]);
		append_place(text, account, part, NAMES_IN_SUMMARY);
	}
	return g_string_free(text, false);
}

static char *describe_evidence(const struct account_part *part)
{
	static const char *const units[] = { [PART_WAITING] = "wait",
					     [PART_OFF_CPU] = "switch",
					     [PART_SAMPLED] = "sample",
					     [PART_UNKNOWN] = NULL };

	if (part->source == SOURCE_STACKS)
		return g_strdup("its stack");
	if (!units[part->kind])
		return g_strdup(basis_of(part));
	return g_strdup_printf("%s %s%s", format_count(part->count).text, units[part->kind],
			       part->count == 1		    ? ""
			       : part->kind == PART_OFF_CPU ? "es"
							    : "s");
}

void account_print(const struct account *account)
{
	static const char *const words[] = {
		[PART_WAITING] = "waiting",
		[PART_TRACED] = "mostly",
		[PART_OFF_CPU] = "off the CPU",
		[PART_SAMPLED] = "running, mostly",
		[PART_UNKNOWN] = "unknown: no source covers it",
	};
	AUTO(table) struct table *table = table_with_columns(">SHARE|>TIME|RESTS ON|WHERE");

	for (unsigned i = 0; i < account->parts->len; i++) {
		const struct account_part *part = account_part_at(account, i);
		g_autoptr(GString) text = g_string_new(words[part->kind]);
		g_autofree char *evidence = describe_evidence(part);

		append_place(text, account, part, NAMES_IN_TABLE);
		table_row(table, part->kind == PART_UNKNOWN ? STYLE_ALERT : STYLE_PLAIN);
		table_cell(table, "%.0f%%", share_of(account, part));
		table_text(table, format_duration(part->ns).text);
		table_text(table, evidence);
		table_text(table, text->str);
	}
}

void account_to_json(json_object *parts, const struct account *account)
{
	static const char *const kinds[] = {
		[PART_WAITING] = "waiting", [PART_TRACED] = "traced",	[PART_OFF_CPU] = "off-cpu",
		[PART_SAMPLED] = "sampled", [PART_UNKNOWN] = "unknown",
	};

	for (unsigned i = 0; i < account->parts->len; i++) {
		const struct account_part *part = account_part_at(account, i);
		json_object *row = json_append_object(parts);

		json_set_text(row, "kind", kinds[part->kind]);
		json_set_text(row, "rests_on", basis_of(part));
		json_set_time(row, "duration_ns", part->ns);
		json_set(row, "share", json_real(share_of(account, part) / 100));
		json_set_time(row, "from_ns", part->from_ns);
		json_set_time(row, "until_ns", part->until_ns);
		json_set_id(row, "count", part->count ? (int64_t)part->count : -1);
		json_set_id(row, part->kind == PART_OFF_CPU ? "ran_instead_tid" : "waker_tid",
			    part->other_tid);
		path_to_json(row, part->path);
	}
}
