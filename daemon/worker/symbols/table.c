#include "daemon/worker/symbols/table.h"

#include <string.h>

#include "daemon/worker/symbols/source_lines.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

struct symbols *symbols_new(void)
{
	struct symbols *symbols = g_new0(struct symbols, 1);

	symbols->spans = spans_new();
	symbols->aliases = g_array_new(false, false, sizeof(struct symbol_alias));
	symbols->names = g_string_chunk_new(16 * KIB);
	g_mutex_init(&symbols->lock);
	return symbols;
}

void symbols_free(struct symbols *symbols)
{
	if (!symbols)
		return;
	source_index_free(symbols->source);
	g_mutex_clear(&symbols->lock);
	g_array_unref(symbols->spans);
	g_array_unref(symbols->aliases);
	g_clear_pointer(&symbols->call_sites, g_array_unref);
	g_clear_pointer(&symbols->segments, g_array_unref);
	g_clear_pointer(&symbols->variables, g_array_unref);
	g_string_chunk_free(symbols->names);
	g_free(symbols->path);
	g_free(symbols->debug_file);
	g_free(symbols->symfs);
	g_free(symbols);
}

bool symbols_find(const struct symbols *symbols, uint64_t offset, struct symbol *ret_symbol)
{
	const struct symbol_extent *span = spans_at(symbols->spans, offset);

	if (span)
		*ret_symbol = span->symbol;
	return span;
}

bool symbols_are_of_go(const struct symbols *symbols)
{
	return symbols && symbols->is_go;
}

const char *symbols_debug_file(const struct symbols *symbols)
{
	return symbols->debug_file;
}

bool symbols_are_stripped(const struct symbols *symbols)
{
	return symbols->is_stripped;
}

bool label_is_noise(const char *name)
{
	if (name[0] == '$' && name[1] && strchr("adtx", name[1]))
		return !name[2] || name[2] == '.';
	return !name[0] || g_str_has_prefix(name, ".L");
}

bool label_is_marker(const char *name)
{
	static const char *const names[] = {
		"_text",      "_stext",	    "_etext",	    "__etext",	  "etext",
		"_sinittext", "_einittext", "__init_begin", "__init_end", "__executable_start",
		NULL,
	};

	return g_strv_contains(names, name) || g_str_has_prefix(name, "__start_") ||
	       g_str_has_prefix(name, "__stop_") ||
	       (name[0] == '_' &&
		(g_str_has_suffix(name, "text_start") || g_str_has_suffix(name, "text_end") ||
		 g_str_has_suffix(name, "text_begin")));
}

static int compare_labels(const void *a, const void *b)
{
	const struct label *x = a, *y = b;
	int order = COMPARE(x->start, y->start) ?: COMPARE(x->type, y->type);

	order = order ?: COMPARE(strspn(x->name, "_"), strspn(y->name, "_"));
	order = order ?: COMPARE(x->binding, y->binding);
	order = order ?: COMPARE(strlen(x->name), strlen(y->name));
	return order ?: strcmp(x->name, y->name);
}

void labels_sort(GArray *labels)
{
	g_array_sort(labels, compare_labels);
}

void labels_choose(GArray *labels)
{
	struct label *label = (struct label *)labels->data;
	unsigned kept = 0;

	labels_sort(labels);
	for (unsigned i = 0; i < labels->len; i++) {
		if (kept && label[kept - 1].start == label[i].start)
			label[kept - 1].size = MAX(label[kept - 1].size, label[i].size);
		else
			label[kept++] = label[i];
	}
	g_array_set_size(labels, kept);
}

/* The length of "f" in "f.cold", "f.cold.2" or "f.__part.3"; 0 for any other name. */
static size_t owner_length(const char *name)
{
	const char *suffix = strstr(name, ".cold") ?: strstr(name, ".__part.");
	const char *rest = suffix ? suffix + 1 + strcspn(suffix + 1, ".") : NULL;

	if (!suffix || (suffix[1] == 'c' && rest != suffix + strlen(".cold")))
		return 0;
	return rest[strspn(rest, ".0123456789")] ? 0 : (size_t)(suffix - name);
}

/* Static functions of several files may share a name. */
static char *owner_key(const char *name, size_t length, uint32_t unit)
{
	return g_strdup_printf("%u %.*s", unit, (int)length, name);
}

static GHashTable *index_owners(const GArray *labels)
{
	GHashTable *owners = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

	for (unsigned i = 0; i < labels->len; i++) {
		struct label *label = &g_array_index(labels, struct label, i);

		g_hash_table_insert(
			owners, owner_key(label->name, strlen(label->name), label->unit), label);
	}
	return owners;
}

static const struct label *find_owner(GHashTable *owners, const struct label *part, size_t length)
{
	g_autofree char *local = owner_key(part->name, length, part->unit);
	g_autofree char *global = owner_key(part->name, length, 0);

	return g_hash_table_lookup(owners, local) ?: g_hash_table_lookup(owners, global);
}

void spans_fold_cold(GArray *spans, const GArray *labels, label_test_fn *is_called,
		     const void *context)
{
	g_autoptr(GHashTable) owners = NULL;

	for (unsigned i = 0; i < labels->len; i++) {
		const struct label *part = &g_array_index(labels, struct label, i), *owner;
		size_t length = owner_length(part->name);
		struct symbol_extent *from, *to;

		if (!length)
			continue;
		owners = owners ?: index_owners(labels);
		owner = find_owner(owners, part, length);
		if (!owner || (is_called && is_called(context, owner, part)))
			continue;
		from = spans_at(spans, part->start);
		to = spans_at(spans, owner->start);
		if (from && to && from->symbol.entry == part->start)
			from->symbol = to->symbol;
	}
}

GArray *spans_new(void)
{
	return g_array_new(false, false, sizeof(struct symbol_extent));
}

void spans_add(GArray *spans, uint64_t start, uint64_t end, const char *name, enum symbol_kind kind)
{
	struct symbol_extent span = { start, end, { start, name, kind } };

	if (start < end)
		g_array_append_val(spans, span);
}

static int compare_spans(const void *a, const void *b)
{
	const struct symbol_extent *x = a, *y = b;

	return COMPARE(x->start, y->start) ?: COMPARE(y->end, x->end);
}

/* Give [*@at, @until) to the spans that are open, the innermost first. */
static void emit_open(GArray *flat, GArray *open, uint64_t *at, uint64_t until)
{
	while (open->len && *at < until) {
		struct symbol_extent piece =
			g_array_index(open, struct symbol_extent, open->len - 1);

		if (piece.end <= until)
			g_array_set_size(open, open->len - 1);
		if (piece.end <= *at)
			continue;
		piece.start = *at;
		*at = piece.end = MIN(piece.end, until);
		g_array_append_val(flat, piece);
	}
	*at = until;
}

void spans_flatten(GArray *spans)
{
	g_autoptr(GArray) sorted = NULL;
	g_autoptr(GArray) open = spans_new();
	uint64_t at = 0;

	if (!spans->len)
		return;
	g_array_sort(spans, compare_spans);
	sorted = g_array_copy(spans);
	g_array_set_size(spans, 0);
	for (unsigned i = 0; i < sorted->len; i++) {
		const struct symbol_extent *span = &g_array_index(sorted, struct symbol_extent, i);

		emit_open(spans, open, &at, span->start);
		g_array_append_vals(open, span, 1);
	}
	emit_open(spans, open, &at, UINT64_MAX);
}

struct symbol_extent *spans_from(const GArray *spans, uint64_t offset)
{
	struct symbol_extent *span = (struct symbol_extent *)spans->data;
	unsigned low = 0, high = spans->len;

	while (low < high) {
		unsigned middle = low + (high - low) / 2;

		if (span[middle].end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low < spans->len ? &span[low] : NULL;
}

struct symbol_extent *spans_at(const GArray *spans, uint64_t offset)
{
	struct symbol_extent *span = spans_from(spans, offset);

	return span && span->start <= offset ? span : NULL;
}
