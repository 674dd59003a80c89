/* One line for each range of instructions: "start end count". */
#include "common/base/json.h"
#include "daemon/worker/export/export.h"
#include "daemon/worker/replay/replay.h"

#define LINE_SIZE 64

struct range_listing {
	struct json_stream json;
	FILE *out;
	uint64_t count;
};

/* Backwards from @end. printf() would take most of the export's time. */
static inline char *put_number(char *end, uint64_t number, unsigned base, char separator)
{
	*--end = separator;
	do {
		*--end = "0123456789abcdef"[number % base];
		number /= base;
	} while (number);
	return end;
}

static bool print_line(void *context, const struct replay_range *range)
{
	struct range_listing *listing = context;
	char line[LINE_SIZE], *end = line + sizeof(line), *start;

	start = put_number(end, range->instructions, 10, '\n');
	start = put_number(start, range->end, 16, ' ');
	start = put_number(start, range->start, 16, ' ');
	listing->count++;
	return fwrite_unlocked(start, (size_t)(end - start), 1, listing->out);
}

static bool print_object(void *context, const struct replay_range *range)
{
	struct range_listing *listing = context;
	json_object *object = json_object_new_object();

	json_set_int(object, "stream", range->stream);
	json_set_address(object, "start", range->start);
	json_set_address(object, "end", range->end);
	json_set_count(object, "instructions", range->instructions);
	json_set_id(object, "cpu", range->cpu);
	json_set_id(object, "tid", range->tid);
	json_set_time(object, "time_ns", range->time_ns);
	json_stream_add(&listing->json, object);
	listing->count++;
	return !ferror(listing->out);
}

bool export_ranges(const struct export *export, GError **error)
{
	AUTO(replay) struct replay *replay = replay_open(export->store, export->id, error);
	struct range_listing listing = { .json.out = export->out, .out = export->out };

	if (!replay || !replay_stream(replay, export->stream,
				      export->json ? print_object : print_line, &listing, error))
		return false;
	if (!listing.count)
		return fail(
			error,
			"there are no ranges to export: no instruction of this %s was decoded; 'backtrail show' says what is missing",
			export->stream ? "stream" : "session");
	if (export->json)
		json_stream_end(&listing.json);
	return true;
}
