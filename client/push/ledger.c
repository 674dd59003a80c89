#include "client/push/ledger.h"

#include <fcntl.h>
#include <string.h>

#include "common/store/content.h"

#define HEADING "backtrail pushed 1\n"
#define FIELDS 5

struct ledger {
	char *directory, *path;
	GHashTable *entries; /* as read; by id, which each starts with */
	int fd;		     /* open for appending once the file is rewritten */
};

static void read_line(struct ledger *ledger, const char *line)
{
	g_auto(GStrv) words = g_strsplit(line, " ", FIELDS);
	struct ledger_entry entry;
	uint64_t values[FIELDS];

	for (int i = 0; i < FIELDS; i++)
		if (!words[i] ||
		    !g_ascii_string_to_unsigned(words[i], 10, 0, UINT64_MAX, &values[i], NULL))
			return;
	entry = (struct ledger_entry){ (int64_t)values[0], values[1], values[2], values[3],
				       values[4] };
	g_hash_table_add(ledger->entries, g_memdup2(&entry, sizeof(entry)));
}

struct ledger *ledger_open(const char *directory, const struct store *store,
			   const char *destination)
{
	struct ledger *ledger = g_new0(struct ledger, 1);
	g_autofree char *both = g_strconcat(destination, " ", store->path, NULL);
	g_autofree char *name = content_name(both, strlen(both)), *text = NULL;

	ledger->fd = -1;
	ledger->directory = g_strdup(directory);
	ledger->path = g_strconcat(directory, "/pushed-", name, NULL);
	ledger->entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	if (!g_file_get_contents(ledger->path, &text, NULL, NULL) ||
	    !g_str_has_prefix(text, HEADING))
		return ledger;
	for (char *line = text + strlen(HEADING), *end; (end = strchr(line, '\n'));
	     line = end + 1) {
		*end = '\0';
		read_line(ledger, line);
	}
	return ledger;
}

void ledger_free(struct ledger *ledger)
{
	if (!ledger)
		return;
	close_fd(&ledger->fd);
	g_hash_table_unref(ledger->entries);
	g_free(ledger->directory);
	g_free(ledger->path);
	g_free(ledger);
}

bool ledger_look_up(const struct ledger *ledger, int64_t id, const struct stat *status,
		    struct ledger_entry *ret_entry)
{
	const struct ledger_entry *sent = g_hash_table_lookup(ledger->entries, &id);
	uint64_t mtime_ns = (uint64_t)MAX(status->st_mtim.tv_sec, 0) * NS_PER_S +
			    (uint64_t)status->st_mtim.tv_nsec;
	struct ledger_entry entry = { id, mtime_ns, (uint64_t)status->st_size, status->st_ino,
				      mtime_ns };
	bool same = sent && sent->mtime_ns == entry.mtime_ns && sent->size == entry.size &&
		    sent->inode == entry.inode;

	if (sent)
		entry.version = MAX(entry.version, sent->version + !same);
	*ret_entry = entry;
	return same;
}

static void append_line(GString *text, const struct ledger_entry *entry)
{
	g_string_append_printf(
		text, "%" PRId64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", entry->id,
		entry->mtime_ns, entry->size, entry->inode, entry->version);
}

static bool rewrite(struct ledger *ledger, const GArray *ids, GError **error)
{
	g_autoptr(GString) text = g_string_new(HEADING);

	for (unsigned i = 0; i < ids->len; i++) {
		const struct ledger_entry *entry =
			g_hash_table_lookup(ledger->entries, &g_array_index(ids, int64_t, i));

		if (entry)
			append_line(text, entry);
	}
	if (g_mkdir_with_parents(ledger->directory, 0700) < 0)
		return fail_errno(error, "cannot create %s", ledger->directory);
	if (!g_file_set_contents_full(ledger->path, text->str, (gssize)text->len,
				      G_FILE_SET_CONTENTS_CONSISTENT, 0600, error))
		return false;
	ledger->fd = open(ledger->path, O_WRONLY | O_APPEND | O_CLOEXEC);
	return ledger->fd >= 0 || fail_errno(error, "cannot open %s", ledger->path);
}

bool ledger_add(struct ledger *ledger, const GArray *entries, const GArray *ids, GError **error)
{
	g_autoptr(GString) text = g_string_new(NULL);

	if (ledger->fd < 0 && !rewrite(ledger, ids, error))
		return false;
	for (unsigned i = 0; i < entries->len; i++)
		append_line(text, &g_array_index(entries, struct ledger_entry, i));
	return write_all(ledger->fd, text->str, text->len) ||
	       fail_errno(error, "cannot write %s", ledger->path);
}
