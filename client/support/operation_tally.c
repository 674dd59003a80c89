#include "client/support/operation_tally.h"

#include <string.h>

#include "client/support/describe.h"

static void tally_free(void *data)
{
	struct operation_tally *tally = data;

	for (size_t i = 0; i < G_N_ELEMENTS(tally->parts); i++)
		g_clear_pointer(&tally->parts[i], g_hash_table_unref);
	g_free(tally);
}

static unsigned hash_key(const void *key)
{
	return (unsigned)(*(const uint64_t *)key * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

struct operation_tally *tally_find(GHashTable **groups, uint64_t key)
{
	struct operation_tally *tally;

	*groups = *groups ?: g_hash_table_new_full(hash_key, g_int64_equal, tally_free, NULL);
	tally = g_hash_table_lookup(*groups, &key);
	if (!tally) {
		tally = g_new0(struct operation_tally, 1);
		tally->key = key;
		g_hash_table_add(*groups, tally);
	}
	return tally;
}

struct operation_tally *tally_operation(GHashTable **groups, uint64_t key,
					const struct operation_cursor *cursor,
					const struct operation *operation)
{
	struct operation_tally *tally = tally_find(groups, key);
	const double weight = (double)cursor->weight;

	if (!tally->samples++) {
		tally->site_id = operation->site_id;
		tally->object_id = operation->object_id;
		tally->thread_id = operation->thread_id;
		tally->kind = operation->kind;
		tally->flags = operation->flags;
	}
	tally->saturated += operation_is_saturated(operation);
	tally->count += weight;
	for (int kind = 0; kind < N_LATENCY_KINDS; kind++)
		tally->cycles[kind] += weight * operation->cycles[kind];
	if (operation->kind == OPERATION_BRANCH) {
		tally->taken += operation_is_taken(operation) ? weight : 0;
		tally->mispredicted += operation->events & EVENT_MISPREDICTED ? weight : 0;
	}
	return tally;
}

static int compare_tallies(const void *a, const void *b, void *offset)
{
	const struct operation_tally *x = *(void *const *)a, *y = *(void *const *)b;

	return COMPARE(G_STRUCT_MEMBER(double, y, GPOINTER_TO_SIZE(offset)),
		       G_STRUCT_MEMBER(double, x, GPOINTER_TO_SIZE(offset)))
		       ?: COMPARE(y->samples, x->samples) ?: COMPARE(x->key, y->key);
}

GPtrArray *tallies_rank(GHashTable *groups, size_t offset)
{
	GPtrArray *ranked = g_ptr_array_new();
	GHashTableIter each;
	void *tally;

	if (!groups)
		return ranked;
	g_hash_table_iter_init(&each, groups);
	while (g_hash_table_iter_next(&each, &tally, NULL))
		g_ptr_array_add(ranked, tally);
	g_ptr_array_sort_with_data(ranked, compare_tallies, GSIZE_TO_POINTER(offset));
	return ranked;
}

const struct operation_tally *tallies_top(GHashTable *groups, size_t offset)
{
	g_autoptr(GPtrArray) ranked = tallies_rank(groups, offset);

	return ranked->len ? ranked->pdata[0] : NULL;
}

uint64_t site_key(struct session *session, uint32_t site_id)
{
	const struct operation_site *site = operation_site(session, site_id);

	return site->image_id ? (uint64_t)site->function_id << 32 | (uint32_t)site->file_offset
			      : site_id;
}

char *site_describe(struct session *session, uint32_t site_id)
{
	const struct operation_site *site = operation_site(session, site_id);
	const char *name = session_function(session, site->function_id)->label;
	g_autofree char *file = site->file && site->line ? g_path_get_basename(site->file) : NULL;

	return file ? g_strdup_printf("%s at %s:%d", name, file, site->line)
		    : g_strdup_printf("%s at 0x%" PRIx64, name, site->address);
}

void site_to_json(json_object *object, struct session *session, uint32_t site_id)
{
	const struct operation_site *site = operation_site(session, site_id);

	function_to_json(object, session, site->function_id, NULL);
	json_set_address(object, "address", site->address);
	json_set_text(object, "file", site->file);
	json_set_id(object, "line", site->line ?: -1);
}

char *object_describe(struct session *session, uint32_t object_id)
{
	const struct data_object *object = data_object(session, object_id);

	if (!object->variable && object->start)
		return g_strdup_printf("anonymous memory at 0x%" PRIx64, object->start);
	return g_strdup(object->variable ?: object->path ?: "unknown memory");
}

void object_to_json(json_object *object, struct session *session, uint32_t object_id)
{
	const struct data_object *data = data_object(session, object_id);

	json_set_text(object, "variable", data->variable);
	json_set_text(object, "mapping", data->path);
	json_set(object, "start_address", data->start ? json_address(data->start) : NULL);
}
