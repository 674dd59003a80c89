#include "daemon/worker/decode/join/tally.h"

#define FIRST_SIZE 16

static void grow(struct tally *tally)
{
	g_autofree struct tally_entry *old = tally->entries;
	size_t old_size = old ? tally->mask + 1 : 0, size = MAX(2 * old_size, FIRST_SIZE);

	tally->entries = g_new0(struct tally_entry, size);
	tally->mask = size - 1;
	for (size_t i = 0; i < old_size; i++)
		if (old[i].function)
			*tally_slot(tally, old[i].function) = old[i];
}

struct tally_entry *tally_insert(struct tally *tally, struct function *function)
{
	struct tally_entry *entry;

	if (!tally->entries || 2 * tally->used > tally->mask)
		grow(tally);
	entry = tally_slot(tally, function);
	entry->function = function;
	tally->used++;
	return entry;
}

void tally_add(struct tally *tally, const struct tally *more)
{
	for (size_t i = 0; more->entries && i <= more->mask; i++) {
		const struct tally_entry *entry = &more->entries[i];
		struct tally_entry *sum =
			entry->function ? tally_get(tally, entry->function) : NULL;

		if (sum) {
			sum->instructions += entry->instructions;
			sum->ns = time_add(sum->ns, entry->ns);
			sum->frames[0] += entry->frames[0];
			sum->frames[1] += entry->frames[1];
		}
	}
}

void tally_clear(struct tally *tally)
{
	g_free(tally->entries);
	*tally = (struct tally){ 0 };
}

void tally_settle(struct tally *tally)
{
	for (size_t i = 0; tally->entries && i <= tally->mask; i++) {
		const struct tally_entry *entry = &tally->entries[i];

		if (entry->function) {
			entry->function->total_instructions += entry->instructions;
			entry->function->total_ns = time_add(entry->function->total_ns, entry->ns);
		}
	}
	tally_clear(tally);
}
