/* A symbol table does not say why two names are at one place. A library spells one function in
 * several ways, which are reserved, of an old version, or weak and alike; any other names are
 * taken to be of functions that the compiler or the linker folded into one.
 */
#include <string.h>

#include "daemon/worker/symbols/table.h"

/* Such as "puts" and "_IO_puts", or "open" and "__open64". */
static bool are_alike(const char *a, const char *b)
{
	return strcasestr(a, b + strspn(b, "_")) || strcasestr(b, a + strspn(a, "_"));
}

static bool is_reserved(const char *name)
{
	return name[0] == '_' && (name[1] == '_' || g_ascii_isupper(name[1]));
}

/* A C library makes its old and its other standards' names weak. */
static bool is_libc_alias(const struct label *label, const struct label *chosen)
{
	static const char *const of_bsd[] = { "bcmp", "index", "rindex", NULL };

	return label->binding == LABEL_WEAK &&
	       (chosen->binding == LABEL_WEAK || is_reserved(chosen->name) ||
		g_strv_contains(of_bsd, label->name));
}

static bool is_only_a_spelling(const struct label *label, const struct label *chosen)
{
	if (label->is_outdated || strstr(label->name, ".localalias"))
		return true;
	if (g_str_has_prefix(label->name, "_Z") || g_str_has_prefix(label->name, "_R"))
		return false;
	return is_reserved(label->name) || is_libc_alias(label, chosen) ||
	       ((label->name[0] == '_' || label->binding == LABEL_WEAK) &&
		are_alike(label->name, chosen->name));
}

static bool is_folded_into(const struct label *label, const struct label *chosen)
{
	return label->type == chosen->type &&
	       (label->type == LABEL_FUNCTION || label->type == LABEL_VARIANT) &&
	       !is_only_a_spelling(label, chosen);
}

void symbols_keep_aliases(struct symbols *symbols, const GArray *labels)
{
	const struct label *chosen = NULL;

	for (unsigned i = 0; i < labels->len; i++) {
		const struct label *label = &g_array_index(labels, struct label, i);

		if (!chosen || chosen->start != label->start) {
			chosen = label;
		} else if (label->type != LABEL_MARKER) {
			const struct symbol_alias alias = { label->start, label->name,
							    is_folded_into(label, chosen) };

			g_array_append_val(symbols->aliases, alias);
		}
	}
}

const struct symbol_alias *symbols_aliases(const struct symbols *symbols, uint64_t entry,
					   size_t *ret_count)
{
	const struct symbol_alias *alias = (const void *)symbols->aliases->data;
	unsigned low = 0, high = symbols->aliases->len;

	while (low < high) {
		const unsigned middle = low + (high - low) / 2;

		if (alias[middle].entry < entry)
			low = middle + 1;
		else
			high = middle;
	}
	while (high < symbols->aliases->len && alias[high].entry == entry)
		high++;
	*ret_count = high - low;
	return *ret_count ? alias + low : NULL;
}
