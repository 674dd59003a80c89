#include "daemon/worker/import/perf_file.h"

#include <stdio_ext.h>
#include <string.h>
#include <sys/stat.h>
#include <zstd.h>

#include "daemon/worker/formats/scratch.h"

#define MAX_RECORD_SIZE (64 * KIB)
#define MAX_EVENTS 4096
/* The build's kernel headers may be older than the field config3. */
#define CONFIG3_OFFSET 128
#define ATTR_ROOM MAX(sizeof(struct perf_event_attr), CONFIG3_OFFSET + sizeof(uint64_t))
#define MAX_IDS (1 << 22)
#define MAX_FEATURE_SIZE (1024 * MIB)
/* Real records shrink by a few tens; this stops a small file from unpacking for hours. */
#define MAX_EXPANSION 1000

void cursor_skip(struct file_cursor *cursor, size_t size)
{
	cursor->overrun |= size > cursor->left;
	size = MIN(size, cursor->left);
	cursor->at += size;
	cursor->left -= size;
}

void cursor_take(struct file_cursor *cursor, void *out, size_t size)
{
	memset(out, 0, size);
	if (cursor->left)
		memcpy(out, cursor->at, MIN(size, cursor->left));
	cursor_skip(cursor, size);
}

uint64_t cursor_u64(struct file_cursor *cursor)
{
	uint64_t value;

	cursor_take(cursor, &value, sizeof(value));
	return value;
}

uint32_t cursor_u32(struct file_cursor *cursor)
{
	uint32_t value;

	cursor_take(cursor, &value, sizeof(value));
	return value;
}

static bool holds(const struct perf_file *file, struct perf_section section)
{
	return section.offset <= file->size && section.size <= file->size - section.offset;
}

static void note_damage(struct perf_file *file, const char *what, uint64_t offset)
{
	if (!file->damage)
		file->damage = g_strdup_printf("%s at byte %" PRIu64, what, offset);
}

static void note_lost_records(struct perf_file *file, const char *what, uint64_t offset)
{
	note_damage(file, what, offset);
	file->lacks_records = true;
}

static GBytes *read_section(const struct perf_file *file, struct perf_section section)
{
	g_autofree void *bytes = NULL;

	if (!holds(file, section) || section.size > MAX_FEATURE_SIZE)
		return NULL;
	bytes = g_malloc(section.size);
	if (!read_at(fileno(file->stream), bytes, section.size, section.offset, NULL))
		return NULL;
	return g_bytes_new_take(g_steal_pointer(&bytes), section.size);
}

struct file_cursor cursor_over(GBytes *bytes)
{
	if (!bytes || !g_bytes_get_size(bytes))
		return (struct file_cursor){ .at = (const uint8_t *)"" };
	return (struct file_cursor){ .at = g_bytes_get_data(bytes, NULL),
				     .left = g_bytes_get_size(bytes) };
}

/* An attr may be shorter or longer than ours. */
static bool fail_too_many(GError **error)
{
	return fail(error, "it describes more than %d events or %d ids", MAX_EVENTS, MAX_IDS);
}

static bool add_event(struct perf_file *file, struct file_cursor attr_bytes, struct file_cursor ids,
		      GError **error)
{
	struct perf_event_attr *attr;

	if (file->attrs->len == MAX_EVENTS ||
	    g_hash_table_size(file->attrs_by_id) + ids.left / sizeof(uint64_t) > MAX_IDS)
		return fail_too_many(error);
	attr = g_malloc(ATTR_ROOM);
	cursor_take(&attr_bytes, attr, ATTR_ROOM);
	g_ptr_array_add(file->attrs, attr);
	while (ids.left >= sizeof(uint64_t))
		g_hash_table_insert(file->attrs_by_id, GSIZE_TO_POINTER(cursor_u64(&ids)), attr);
	return true;
}

static bool read_events(struct perf_file *file, const struct perf_header *header, GError **error)
{
	g_autoptr(GBytes) table = NULL;
	size_t attr_size = header->attr_size - sizeof(struct perf_section);
	uint64_t id_bytes = 0;

	if (header->attr_size < PERF_ATTR_SIZE_VER0 + sizeof(struct perf_section))
		return fail(error, "its header is damaged");
	if (holds(file, header->attrs) && header->attrs.size / header->attr_size > MAX_EVENTS)
		return fail_too_many(error);
	table = read_section(file, header->attrs);
	if (!table)
		return fail(error, "it is cut short or damaged within its list of events");
	for (struct file_cursor all = cursor_over(table); all.left >= header->attr_size;) {
		struct file_cursor attr = { .at = all.at, .left = attr_size };
		g_autoptr(GBytes) ids = NULL;
		struct perf_section section;

		cursor_skip(&all, attr_size);
		cursor_take(&all, &section, sizeof(section));
		id_bytes += section.size;
		if (holds(file, section) && id_bytes > MAX_IDS * sizeof(uint64_t))
			return fail_too_many(error);
		ids = read_section(file, section);
		if (!ids)
			return fail(error, "it is cut short or damaged within its list of events");
		if (!add_event(file, attr, cursor_over(ids), error))
			return false;
	}
	return true;
}

static void locate_features(struct perf_file *file, const struct perf_header *header)
{
	uint64_t at = file->data.offset + file->data.size;

	for (unsigned bit = 0; bit < PERF_FEATURE_BITS; bit++) {
		struct perf_section section;

		if (!(header->features[bit / 64] >> bit % 64 & 1))
			continue;
		if (read_at(fileno(file->stream), &section, sizeof(section), at, NULL) &&
		    holds(file, section))
			file->features[bit] = section;
		else
			note_damage(file, "is cut short, after its last record,", file->size);
		at += sizeof(section);
	}
}

static bool read_header(struct perf_file *file, GError **error)
{
	struct perf_header header = { 0 };
	size_t size = fread(&header, 1, sizeof(header), file->stream);

	file->pipe = size >= PERF_PIPE_HEADER_SIZE && header.size == PERF_PIPE_HEADER_SIZE;
	if (file->pipe) {
		file->data = (struct perf_section){ header.size, file->size - header.size };
		return true;
	}
	if (size < sizeof(header))
		return fail(error, "it is cut short within its header");
	if (!read_events(file, &header, error))
		return false;
	file->data = header.data;
	if (file->data.size && holds(file, file->data)) {
		locate_features(file, &header);
		return true;
	}
	/* perf writes the size last, so one that was killed leaves none. */
	note_lost_records(file, file->data.size ? "is cut short" : "was left unfinished, cut short",
			  file->size);
	file->data.offset = MIN(file->data.offset, file->size);
	file->data.size = file->size - file->data.offset;
	return true;
}

struct perf_file *perf_file_open(const char *path, GError **error)
{
	AUTO(perf_file) struct perf_file *file = g_new0(struct perf_file, 1);
	struct stat status;

	file->attrs = g_ptr_array_new_with_free_func(g_free);
	file->attrs_by_id = g_hash_table_new(NULL, NULL);
	file->stream = fopen(path, "re");
	if (!file->stream || fstat(fileno(file->stream), &status) < 0) {
		set_error_errno(error, "cannot read it");
		return NULL;
	}
	__fsetlocking(file->stream, FSETLOCKING_BYCALLER);
	file->size = (uint64_t)status.st_size;
	return read_header(file, error) ? g_steal_pointer(&file) : NULL;
}

void perf_file_free(struct perf_file *file)
{
	if (!file)
		return;
	if (file->stream)
		fclose(file->stream);
	g_ptr_array_unref(file->attrs);
	g_hash_table_unref(file->attrs_by_id);
	g_free(file->damage);
	g_free(file);
}

GBytes *perf_file_feature(const struct perf_file *file, enum perf_feature feature)
{
	return file->features[feature].size ? read_section(file, file->features[feature]) : NULL;
}

uint64_t perf_attr_config3(const struct perf_event_attr *attr)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)attr + CONFIG3_OFFSET, sizeof(value));
	return value;
}

static char *cursor_text(struct file_cursor *cursor)
{
	const size_t size = cursor_u32(cursor);
	char *text = g_strndup(cursor->left ? (const char *)cursor->at : "",
			       MIN(MIN(size, cursor->left), 256));

	cursor_skip(cursor, size);
	return text;
}

/* Each PMU has its capabilities, as names and values, and then its own name. */
uint64_t perf_file_capability(const struct perf_file *file, const char *pmu_prefix,
			      const char *wanted)
{
	g_autoptr(GBytes) feature = perf_file_feature(file, FEATURE_PMU_CAPS);
	struct file_cursor rest = cursor_over(feature);
	uint64_t largest = 0;

	for (uint32_t pmus = cursor_u32(&rest); pmus && rest.left; pmus--) {
		g_autofree char *pmu = NULL;
		uint64_t found = 0;

		for (uint32_t count = cursor_u32(&rest); count && rest.left; count--) {
			g_autofree char *name = cursor_text(&rest);
			g_autofree char *value = cursor_text(&rest);

			if (strcmp(name, wanted) == 0)
				found = g_ascii_strtoull(value, NULL, 10);
		}
		pmu = cursor_text(&rest);
		if (g_str_has_prefix(pmu, pmu_prefix))
			largest = MAX(largest, found);
	}
	return largest;
}

char *perf_file_text(const struct perf_file *file, enum perf_feature which)
{
	g_autoptr(GBytes) feature = perf_file_feature(file, which);
	struct file_cursor name = cursor_over(feature);

	cursor_u32(&name);
	return name.left && *name.at ? g_strndup((const char *)name.at, MIN(name.left, 256)) : NULL;
}

struct record_walk {
	struct perf_file *file;
	perf_record_fn *take;
	void *context;
	uint64_t at, end;
	bool stopped, knows_events;
	uint64_t record[MAX_RECORD_SIZE / sizeof(uint64_t)];

	/* One zstd stream runs through all compressed records, and cuts what it holds anywhere. */
	ZSTD_DCtx *zstd;
	uint64_t inner[MAX_RECORD_SIZE / sizeof(uint64_t)];
	uint8_t unpacked[2 * MAX_RECORD_SIZE];
	size_t n_unpacked;
	uint64_t to_skip, total_unpacked;
};

static void stop(struct record_walk *walk, const char *why)
{
	note_lost_records(walk->file, why, walk->at);
	walk->stopped = true;
}

static uint64_t record_size(const struct perf_event_header *header)
{
	if (header->type >= RECORD_FIRST_OF_SIMPLEPERF)
		return (uint64_t)header->misc << 16 | header->size;
	return header->size;
}

/* The sample id is read from the end of the record, last field first. */
static uint64_t take_last(struct file_cursor *body, uint64_t sample_type, uint64_t field,
			  uint64_t if_absent)
{
	uint64_t value;

	if (!(sample_type & field) || body->left < sizeof(value))
		return if_absent;
	body->left -= sizeof(value);
	memcpy(&value, body->at + body->left, sizeof(value));
	return value;
}

static void read_sample_id(const struct perf_file *file, struct file_record *record)
{
	const struct perf_event_attr *first = file->attrs->pdata[0];
	uint64_t type = first->sample_id_all ? first->sample_type : 0, time;

	record->id = take_last(&record->body, type, PERF_SAMPLE_IDENTIFIER, 0);
	record->attr =
		g_hash_table_lookup(file->attrs_by_id, GSIZE_TO_POINTER(record->id)) ?: first;
	type = record->attr->sample_id_all ? record->attr->sample_type : 0;
	record->cpu = (int)take_last(&record->body, type, PERF_SAMPLE_CPU, UINT64_MAX);
	take_last(&record->body, type, PERF_SAMPLE_STREAM_ID, 0);
	record->id = take_last(&record->body, type, PERF_SAMPLE_ID, record->id);
	time = take_last(&record->body, type, PERF_SAMPLE_TIME, UINT64_MAX);
	record->time = time < TIME_MAX ? (int64_t)time : NO_TIME;
	record->tid = (int)(take_last(&record->body, type, PERF_SAMPLE_TID, UINT64_MAX) >> 32);
}

static struct file_record view_record(const uint64_t *words)
{
	const struct perf_event_header *header = (const void *)words;

	return (struct file_record){
		.type = header->type,
		.misc = header->misc,
		.whole = header,
		.body = { .at = (const uint8_t *)(header + 1),
			  .left = header->size - sizeof(*header) },
		.time = NO_TIME,
		.tid = -1,
		.cpu = -1,
	};
}

static bool deliver(struct record_walk *walk, struct file_record *record, GError **error)
{
	if (record->type < RECORD_FIRST_OF_TOOL) {
		if (record->type == PERF_RECORD_SAMPLE || !walk->file->attrs->len)
			return true;
		read_sample_id(walk->file, record);
	}
	return walk->take(walk->context, record, error);
}

static bool deliver_unpacked(struct record_walk *walk, GError **error)
{
	struct file_cursor rest = { .at = walk->unpacked, .left = walk->n_unpacked };
	struct perf_event_header header;

	for (;;) {
		size_t skipped = MIN(walk->to_skip, rest.left);
		struct file_record record;

		cursor_skip(&rest, skipped);
		walk->to_skip -= skipped;
		if (rest.left < sizeof(header))
			break;
		memcpy(&header, rest.at, sizeof(header));
		if (record_size(&header) < sizeof(header) || header.type == RECORD_AUXTRACE) {
			stop(walk, "is damaged in the compressed record");
			return true;
		}
		if (header.type >= RECORD_FIRST_OF_SIMPLEPERF) {
			walk->to_skip = record_size(&header);
			continue;
		}
		if (header.size > rest.left)
			break;
		cursor_take(&rest, walk->inner, header.size);
		record = view_record(walk->inner);
		if (!deliver(walk, &record, error))
			return false;
	}
	memmove(walk->unpacked, rest.at, rest.left);
	walk->n_unpacked = rest.left;
	return true;
}

static bool unpack(struct record_walk *walk, struct file_record *record, GError **error)
{
	uint64_t size = record->type == RECORD_COMPRESSED ? UINT64_MAX : cursor_u64(&record->body);
	ZSTD_inBuffer in = { record->body.at, MIN(size, record->body.left), 0 };
	ZSTD_outBuffer out;

	walk->file->compressed = true;
	if (!walk->zstd)
		walk->zstd = allocated(ZSTD_createDCtx());
	do {
		out = (ZSTD_outBuffer){ walk->unpacked, sizeof(walk->unpacked), walk->n_unpacked };
		if (ZSTD_isError(ZSTD_decompressStream(walk->zstd, &out, &in))) {
			stop(walk, "is damaged in the compressed record");
			break;
		}
		walk->total_unpacked += out.pos - walk->n_unpacked;
		if (walk->total_unpacked / MAX_EXPANSION > walk->file->size)
			return fail(error, "its records unpack to over %d times the file's size",
				    MAX_EXPANSION);
		walk->n_unpacked = out.pos;
		if (!deliver_unpacked(walk, error))
			return false;
	} while (!walk->stopped && (in.pos < in.size || out.pos == out.size));
	return true;
}

static bool take_pipe_event(struct record_walk *walk, struct file_cursor body, GError **error)
{
	struct file_cursor attr = body, peek = body;
	size_t size = cursor_u64(&peek) >> 32 ?: PERF_ATTR_SIZE_VER0;

	attr.left = MIN(size, body.left);
	cursor_skip(&body, attr.left);
	return walk->knows_events || add_event(walk->file, attr, body, error);
}

static void take_pipe_feature(struct record_walk *walk, struct file_cursor body, uint64_t end)
{
	uint64_t bit = cursor_u64(&body);

	if (bit < PERF_FEATURE_BITS)
		walk->file->features[bit] = (struct perf_section){ end - body.left, body.left };
}

/* Some records are followed by bytes that their size leaves out. */
static uint64_t payload_size(const struct file_record *record)
{
	struct file_cursor body = record->body;

	if (record->type == RECORD_AUXTRACE)
		return cursor_u64(&body);
	return record->type == RECORD_TRACING_DATA ? cursor_u32(&body) : 0;
}

static bool take_record(struct record_walk *walk, struct file_record *record, GError **error)
{
	switch (record->type) {
	case RECORD_ATTR:
		return take_pipe_event(walk, record->body, error);
	case RECORD_FEATURE:
		take_pipe_feature(walk, record->body, record->payload.offset);
		return true;
	case RECORD_COMPRESSED:
	case RECORD_COMPRESSED_PADDED:
		return unpack(walk, record, error);
	default:
		return deliver(walk, record, error);
	}
}

static void stop_at_end(struct record_walk *walk)
{
	if (walk->end == walk->file->size)
		stop(walk, "is cut short in the record");
	else
		stop(walk, "is damaged in the record");
}

static bool read_bytes(struct record_walk *walk, void *bytes, size_t size, GError **error)
{
	return fread(bytes, 1, size, walk->file->stream) == size ||
	       fail(error, "cannot read the record at byte %" PRIu64, walk->at);
}

static bool seek(struct record_walk *walk, uint64_t offset, GError **error)
{
	walk->at = offset;
	return fseeko(walk->file->stream, (off_t)offset, SEEK_SET) == 0 ||
	       fail_errno(error, "cannot read it");
}

static bool step(struct record_walk *walk, GError **error)
{
	struct perf_event_header *header = (void *)walk->record;
	uint64_t left = walk->end - walk->at, size = UINT64_MAX, payload;
	struct file_record record;

	if (left >= sizeof(*header)) {
		if (!read_bytes(walk, header, sizeof(*header), error))
			return false;
		size = record_size(header);
	}
	if (size < sizeof(*header))
		stop(walk, "is damaged in the record");
	else if (size > left)
		stop_at_end(walk);
	if (walk->stopped)
		return true;
	if (header->type >= RECORD_FIRST_OF_SIMPLEPERF)
		return seek(walk, walk->at + size, error);
	if (!read_bytes(walk, header + 1, size - sizeof(*header), error))
		return false;
	record = view_record(walk->record);
	payload = payload_size(&record);
	if (payload > left - size)
		stop_at_end(walk);
	/* Trace that runs past the end of a whole file has a damaged size, and is not trace. */
	if (walk->stopped && walk->end != walk->file->size)
		return true;
	record.payload = (struct perf_section){ walk->at + size, MIN(payload, left - size) };
	if (!take_record(walk, &record, error))
		return false;
	walk->at += size;
	return !payload || seek(walk, walk->at + record.payload.size, error);
}

bool perf_file_walk(struct perf_file *file, perf_record_fn *take, void *context, GError **error)
{
	g_autofree struct record_walk *walk = g_new0(struct record_walk, 1);
	bool going;

	walk->file = file;
	walk->take = take;
	walk->context = context;
	walk->end = file->data.offset + file->data.size;
	walk->knows_events = file->attrs->len > 0;
	going = seek(walk, file->data.offset, error);
	while (going && !walk->stopped && walk->at < walk->end)
		going = step(walk, error);
	ZSTD_freeDCtx(walk->zstd);
	return going;
}
