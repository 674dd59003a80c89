#include "common/history/sideband.h"

#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#define TRAILER_FIELDS                                                                 \
	(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

/* Reading past the end gives zeros and sets `overrun`. */
struct record_cursor {
	const uint8_t *at, *end;
	bool overrun;
};

static inline void take(struct record_cursor *cursor, void *to, size_t size)
{
	if ((size_t)(cursor->end - cursor->at) < size) {
		cursor->overrun = true;
		memset(to, 0, size);
		return;
	}
	memcpy(to, cursor->at, size);
	cursor->at += size;
}

static uint64_t take_u64(struct record_cursor *cursor)
{
	uint64_t value;

	take(cursor, &value, sizeof(value));
	return value;
}

static int take_int(struct record_cursor *cursor)
{
	int32_t value;

	take(cursor, &value, sizeof(value));
	return value;
}

static int64_t take_time(struct record_cursor *cursor)
{
	uint64_t time = take_u64(cursor);

	return time < TIME_MAX ? (int64_t)time : NO_TIME;
}

static const char *take_string(struct record_cursor *cursor)
{
	if (memchr(cursor->at, 0, (size_t)(cursor->end - cursor->at)))
		return (const char *)cursor->at;
	cursor->overrun = true;
	return "";
}

/* Takes the trailer off the end of @body. */
static void parse_trailer(uint64_t fields, struct record_cursor *body, struct sideband *ret)
{
	size_t size = sizeof(uint64_t) * (size_t)__builtin_popcountll(fields & TRAILER_FIELDS);
	struct record_cursor trailer = *body;

	if ((size_t)(body->end - body->at) < size) {
		body->overrun = true;
		return;
	}
	trailer.at = body->end -= size;
	if (fields & PERF_SAMPLE_TID) {
		ret->pid = take_int(&trailer);
		ret->tid = take_int(&trailer);
	}
	if (fields & PERF_SAMPLE_TIME)
		ret->time_ns = take_time(&trailer);
	if (fields & PERF_SAMPLE_ID)
		take_u64(&trailer);
	if (fields & PERF_SAMPLE_STREAM_ID)
		take_u64(&trailer);
	if (fields & PERF_SAMPLE_CPU)
		ret->cpu = take_int(&trailer);
}

static void parse_identity(struct record_cursor *body, bool has_build_id,
			   struct sideband_file *file)
{
	unsigned major, minor;

	if (has_build_id) {
		uint8_t size[4];

		take(body, size, sizeof(size));
		take(body, file->build_id, BUILD_ID_MAX);
		file->build_id_size = size[0] <= BUILD_ID_MAX ? size[0] : 0;
		return;
	}
	major = (unsigned)take_int(body);
	minor = (unsigned)take_int(body);
	file->device = makedev(major, minor);
	file->inode = take_u64(body);
	file->generation = take_u64(body);
}

static void take_range(struct record_cursor *body, size_t length_size, struct change *change)
{
	uint64_t length;

	change->kind = CHANGE_MAP;
	change->start = take_u64(body);
	length = length_size == sizeof(uint64_t) ? take_u64(body) : (uint32_t)take_int(body);
	change->end = change->start + MIN(length, UINT64_MAX - change->start);
}

static enum sideband_type parse_map(const struct perf_event_header *header, bool no_build_ids,
				    struct record_cursor *body, struct sideband *ret)
{
	ret->change.pid = take_int(body);
	ret->change.tid = take_int(body);
	take_range(body, sizeof(uint64_t), &ret->change);
	ret->change.offset = take_u64(body);
	ret->file.executable = !(header->misc & PERF_RECORD_MISC_MMAP_DATA);
	if (header->type == PERF_RECORD_MMAP2) {
		parse_identity(body,
			       !no_build_ids && (header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID),
			       &ret->file);
		take_int(body);
		ret->file.shared = take_int(body) & MAP_SHARED;
	}
	ret->file.path = take_string(body);
	if ((header->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL)
		ret->change.pid = ret->change.tid = HISTORY_KERNEL;
	return SIDEBAND_MAP;
}

static enum sideband_type parse_ksymbol(struct record_cursor *body, struct sideband *ret)
{
	struct {
		uint16_t type, flags;
	} symbol;

	ret->change.pid = ret->change.tid = HISTORY_KERNEL;
	take_range(body, sizeof(uint32_t), &ret->change);
	take(body, &symbol, sizeof(symbol));
	ret->file.executable = true;
	if (!(symbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER))
		ret->file.path = take_string(body);
	return SIDEBAND_KSYMBOL;
}

static enum sideband_type parse_task(const struct perf_event_header *header,
				     struct record_cursor *body, struct change *change)
{
	if (header->type == PERF_RECORD_EXIT)
		change->kind = CHANGE_EXIT;
	else
		change->kind =
			header->misc & PERF_RECORD_MISC_FORK_EXEC ? CHANGE_THREAD : CHANGE_FORK;
	change->pid = take_int(body);
	change->parent_pid = take_int(body);
	change->tid = take_int(body);
	change->parent_tid = take_int(body);
	return SIDEBAND_CHANGE;
}

static enum sideband_type parse_comm(const struct perf_event_header *header,
				     struct record_cursor *body, struct change *change)
{
	change->kind = header->misc & PERF_RECORD_MISC_COMM_EXEC ? CHANGE_EXEC : CHANGE_COMM;
	change->pid = take_int(body);
	change->tid = take_int(body);
	change->text = take_string(body);
	return SIDEBAND_CHANGE;
}

static enum sideband_type parse_switch(const struct perf_event_header *header,
				       struct record_cursor *body, struct sideband *ret)
{
	int other = -1;

	if (header->type == PERF_RECORD_SWITCH_CPU_WIDE) {
		take_int(body);
		other = take_int(body);
	}
	ret->switch_out = header->misc & PERF_RECORD_MISC_SWITCH_OUT;
	ret->prev_tid = ret->switch_out ? ret->tid : other;
	ret->next_tid = ret->switch_out ? other : ret->tid;
	return SIDEBAND_SWITCH;
}

static enum sideband_type parse_body(const struct sideband_layout *layout,
				     const struct perf_event_header *header,
				     struct record_cursor *body, struct sideband *ret)
{
	switch (header->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return parse_map(header, layout->no_build_ids, body, ret);
	case PERF_RECORD_KSYMBOL:
		return parse_ksymbol(body, ret);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return parse_task(header, body, &ret->change);
	case PERF_RECORD_COMM:
		return parse_comm(header, body, &ret->change);
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		return parse_switch(header, body, ret);
	case PERF_RECORD_LOST:
		take_u64(body);
		ret->lost = take_u64(body);
		ret->change.kind = CHANGE_LOST;
		return SIDEBAND_LOST;
	default:
		return SIDEBAND_OTHER;
	}
}

enum sideband_type sideband_parse(const struct sideband_layout *layout, const void *record,
				  size_t size, struct sideband *ret)
{
	struct record_cursor body = { .at = record, .end = (const uint8_t *)record + size };
	struct perf_event_header header;
	enum sideband_type type;

	*ret = (struct sideband){ .time_ns = NO_TIME, .cpu = -1, .pid = -1, .tid = -1 };
	take(&body, &header, sizeof(header));
	if (layout->sample_id_all)
		parse_trailer(layout->sample_type, &body, ret);
	ret->change.at_ns = ret->time_ns;
	type = parse_body(layout, &header, &body, ret);
	return body.overrun ? SIDEBAND_DAMAGED : type;
}

bool sideband_is_anonymous(const struct sideband_file *file)
{
	static const char *const always[] = { "//anon",	   "[anon",	     "[heap]", "[stack",
					      "/dev/zero", "/anon_hugepage", "/SYSV" };
	/* A runtime may write through one view of shared memory and run another. */
	static const char *const if_shared[] = { "/memfd:", "/dev/shm/" };

	for (size_t i = 0; i < G_N_ELEMENTS(always); i++)
		if (g_str_has_prefix(file->path, always[i]))
			return true;
	for (size_t i = 0; file->shared && i < G_N_ELEMENTS(if_shared); i++)
		if (g_str_has_prefix(file->path, if_shared[i]))
			return true;
	return !file->path[0];
}

bool sideband_is_jitdump(const char *path)
{
	const char *name = strrchr(path, '/');

	return name && g_str_has_prefix(name, "/jit-") && strstr(name, ".dump");
}
