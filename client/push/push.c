#include "client/push/push.h"

#include <errno.h>
#include <string.h>

#include "client/push/summary.h"

struct push {
	const struct push_plan *plan;
	struct push_result result;
	const GArray *ids;
	GString *rows;	 /* the batch */
	GArray *entries; /* its struct ledger_entry */
	struct json_stream printed;
	bool ledger_failed;
	GError *error;
};

static void note_confirmed(struct push *push, const GArray *entries, size_t size)
{
	g_autoptr(GError) error = NULL;

	push->result.pushed += entries->len;
	push->result.bytes += size;
	push->result.batches++;
	if (push->ledger_failed || ledger_add(push->plan->ledger, entries, push->ids, &error))
		return;
	push->ledger_failed = true;
	log_warning(
		"%s; the next push will send these sessions again, unless --state names a directory that it can write",
		error->message);
}

static size_t size_of_rows(const GString *rows, unsigned count)
{
	const char *end = rows->str;

	while (count-- > 0)
		end = strchr(end, '\n') + 1;
	return (size_t)(end - rows->str);
}

/* Send the batch's first @count rows. Returns false if they are several, and too large together. */
static bool send_rows(struct push *push, unsigned count)
{
	g_autoptr(GString) rows =
		g_string_new_len(push->rows->str, (gssize)size_of_rows(push->rows, count));
	g_autoptr(GArray) entries = g_array_copy(push->entries);
	g_autoptr(GError) error = NULL;

	g_array_set_size(entries, count);
	if (destination_insert(push->plan->destination, rows, &error)) {
		note_confirmed(push, entries, rows->len);
	} else if (error->code != EFBIG) {
		push->error = g_steal_pointer(&error);
		return true;
	} else if (count > 1) {
		return false;
	} else {
		push->result.unreadable++;
		log_warning("session %" PRId64 " was left out: %s",
			    g_array_index(entries, struct ledger_entry, 0).id, error->message);
	}
	g_string_erase(push->rows, 0, (gssize)rows->len);
	g_array_remove_range(push->entries, 0, count);
	return true;
}

static void send_batch(struct push *push)
{
	for (unsigned count = push->entries->len; push->entries->len && !push->error;)
		if (!send_rows(push, count = MIN(count, push->entries->len)))
			count /= 2;
	push->result.left += push->entries->len;
	g_string_truncate(push->rows, 0);
	g_array_set_size(push->entries, 0);
}

static void add_to_batch(struct push *push, const struct ledger_entry *entry, const char *row)
{
	if (push->rows->len + strlen(row) + 1 > push->plan->batch_size)
		send_batch(push);
	g_string_append(push->rows, row);
	g_string_append_c(push->rows, '\n');
	g_array_append_vals(push->entries, entry, 1);
	if (push->entries->len >= push->plan->batch_sessions)
		send_batch(push);
}

/* Sessions are deleted and decoded while we read, so the state is asked only after a failure. */
static void pass_over(struct push *push, int64_t id, const GError *error)
{
	if (store_state(push->plan->store, id) == SESSION_ABSENT)
		return;
	if (error->code == ENOENT) {
		push->result.not_decoded++;
		return;
	}
	push->result.unreadable++;
	log_warning("session %" PRId64 " was left out: %s", id, error->message);
}

/* The file's status is taken first: if it is replaced before it is opened, it goes again later. */
static void take_session(struct push *push, int64_t id)
{
	const struct push_plan *plan = push->plan;
	g_autofree char *path = store_file(plan->store, id, "db");
	g_autoptr(json_object) row = NULL;
	g_autoptr(GError) error = NULL;
	struct ledger_entry entry;
	struct stat status;

	if (stat(path, &status) < 0)
		set_error_errno(&error, "cannot read %s", path);
	else if (ledger_look_up(plan->ledger, id, &status, &entry) && !plan->again)
		push->result.already_pushed++;
	else if (push->error)
		push->result.left++;
	else
		row = summary_make(plan->store, id, entry.version, &error);

	if (error)
		pass_over(push, id, error);
	else if (row && plan->dry_run)
		json_stream_add(&push->printed, g_steal_pointer(&row));
	else if (row)
		add_to_batch(push, &entry, json_line(row));
}

bool push_run(const struct push_plan *plan, struct push_result *ret_result, GError **error)
{
	g_autoptr(GArray) entries = g_array_new(false, false, sizeof(struct ledger_entry));
	g_autoptr(GString) rows = g_string_new(NULL);
	struct push push = { .plan = plan, .rows = rows, .entries = entries };
	g_autoptr(GArray) ids = store_list(plan->store, &push.error);

	push.ids = ids;
	push.printed.out = plan->dry_run;
	for (unsigned i = 0; ids && i < ids->len; i++)
		take_session(&push, g_array_index(ids, int64_t, i));
	send_batch(&push);
	if (plan->dry_run)
		json_stream_end(&push.printed);
	*ret_result = push.result;
	if (push.error)
		g_propagate_error(error, push.error);
	return !push.error;
}
