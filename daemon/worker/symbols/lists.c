/* Symbols from text: the kernel's kallsyms, and the perf map files that runtimes write. */
#include <string.h>

#include "daemon/worker/symbols/table.h"

struct window {
	uint64_t address, size;
};

/* Returns what follows the number and its spaces, or NULL. */
static char *read_hex(char *text, uint64_t *ret_value)
{
	char *end;

	*ret_value = g_ascii_strtoull(text, &end, 16);
	return end > text && g_ascii_isspace(*end) ? end + strspn(end, " \t") : NULL;
}

/* "ADDRESS TYPE NAME [MODULE]". A symbol that is not code only ends the one before it. */
static void read_kallsyms_line(struct symbols *symbols, GArray *labels, struct window window,
			       char *line)
{
	struct label label = { .type = LABEL_FUNCTION };
	char *type = read_hex(line, &label.start), *name;

	if (!type || !label.start || !type[0] || !g_ascii_isspace(type[1]))
		return;
	label.start -= window.address;
	name = g_strchug(type + 1);
	name[strcspn(name, " \t\r")] = '\0';
	if (label.start >= window.size || label_is_noise(name))
		return;
	if (!strchr("tTwW", *type) || label_is_marker(name))
		label.type = LABEL_MARKER;
	label.binding = *type == 'T' ? LABEL_GLOBAL : *type == 't' ? LABEL_LOCAL : LABEL_WEAK;
	label.name = g_string_chunk_insert(symbols->names, name);
	g_array_append_val(labels, label);
}

static void add_kallsyms(struct symbols *symbols, GArray *labels, struct window window)
{
	labels_choose(labels);
	for (unsigned i = 0; i < labels->len; i++) {
		const struct label *label = &g_array_index(labels, struct label, i);

		if (label->type != LABEL_MARKER)
			spans_add(symbols->spans, label->start,
				  i + 1 < labels->len ? label[1].start : window.size, label->name,
				  SYMBOL_FUNCTION);
	}
	spans_fold_cold(symbols->spans, labels, NULL, NULL);
}

/* "ADDRESS SIZE NAME", where the name may hold spaces. */
static void read_perfmap_line(struct symbols *symbols, GArray *labels, struct window window,
			      char *line)
{
	uint64_t start, size = 0, end;
	char *rest = read_hex(line, &start);
	char *name = rest ? read_hex(rest, &size) : NULL;
	struct label label = { 0 };

	if (!name || !*g_strchomp(name) || !g_uint64_checked_add(&end, start, size) ||
	    end <= window.address)
		return;
	label.start = MAX(start, window.address) - window.address;
	end = MIN(end - window.address, window.size);
	if (label.start >= end)
		return;
	label.size = end - label.start;
	label.name = g_string_chunk_insert(symbols->names, name);
	g_array_append_val(labels, label);
}

static int compare_unless_overlapping(const void *a, const void *b)
{
	const struct label *x = a, *y = b;

	return (x->start >= y->start + y->size) - (y->start >= x->start + x->size);
}

/* Runtimes reuse memory: code that a later entry overlaps is gone. */
static void add_perfmap(struct symbols *symbols, GArray *labels)
{
	g_autoptr(GTree) live = g_tree_new(compare_unless_overlapping);

	for (unsigned i = labels->len; i-- > 0;) {
		struct label *label = &g_array_index(labels, struct label, i);

		if (g_tree_lookup(live, label))
			continue;
		g_tree_insert(live, label, label);
		spans_add(symbols->spans, label->start, label->start + label->size, label->name,
			  SYMBOL_FUNCTION);
	}
	spans_flatten(symbols->spans);
}

struct symbols *symbols_from_list(const char *path, const char *format, uint64_t address,
				  uint64_t size)
{
	g_autoptr(GArray) labels = g_array_new(false, false, sizeof(struct label));
	bool kallsyms = g_strcmp0(format, "kallsyms") == 0;
	struct window window = { address, size };
	struct symbols *symbols = symbols_new();
	g_autofree char *text = NULL;
	char *rest, *line;

	if (!g_file_get_contents(path, &text, NULL, NULL))
		return symbols;
	rest = text + (g_str_has_prefix(text, "\ufeff") ? strlen("\ufeff") : 0);
	while ((line = strsep(&rest, "\n")))
		(kallsyms ? read_kallsyms_line : read_perfmap_line)(symbols, labels, window, line);
	if (kallsyms)
		add_kallsyms(symbols, labels, window);
	else
		add_perfmap(symbols, labels);
	return symbols;
}
