#include "daemon/worker/export/perf_writer.h"

#include <limits.h>
#include <string.h>

#define TEXT_ALIGNMENT 64

enum { TRACE_EVENT_ID = 1, SIDEBAND_EVENT_ID };

struct file_event {
	struct perf_event_attr attr;
	struct perf_section ids;
};

struct front {
	struct perf_header header;
	uint64_t ids[2];
	struct file_event events[2];
};

struct perf_writer *perf_writer_new(FILE *out)
{
	struct perf_writer *writer = g_new(struct perf_writer, 1);

	writer->out = out;
	writer->record = g_byte_array_new();
	writer->index = g_array_new(false, false, sizeof(struct perf_section));
	fseeko(out, sizeof(struct front), SEEK_SET);
	return writer;
}

void perf_writer_free(struct perf_writer *writer)
{
	if (!writer)
		return;
	g_byte_array_unref(writer->record);
	g_array_unref(writer->index);
	g_free(writer);
}

void perf_record_begin(struct perf_writer *writer, uint32_t type, uint16_t misc)
{
	struct perf_event_header header = { .type = type, .misc = misc };

	g_byte_array_set_size(writer->record, 0);
	perf_record_bytes(writer, &header, sizeof(header));
}

void perf_record_bytes(struct perf_writer *writer, const void *bytes, size_t size)
{
	g_byte_array_append(writer->record, bytes, (unsigned)size);
}

void perf_record_u64(struct perf_writer *writer, uint64_t value)
{
	perf_record_bytes(writer, &value, sizeof(value));
}

void perf_record_pair(struct perf_writer *writer, int first, int second)
{
	const int32_t pair[] = { first, second };

	perf_record_bytes(writer, pair, sizeof(pair));
}

void perf_record_text(struct perf_writer *writer, const char *text)
{
	static const uint8_t zeros[sizeof(uint64_t)];
	size_t length = strnlen(text, PATH_MAX - 1);

	perf_record_bytes(writer, text, length);
	perf_record_bytes(writer, zeros, sizeof(zeros) - length % sizeof(zeros));
}

static bool is_about_trace(uint32_t type)
{
	return type == PERF_RECORD_AUX || type == PERF_RECORD_ITRACE_START ||
	       type == PERF_RECORD_AUX_OUTPUT_HW_ID;
}

void perf_record_end(struct perf_writer *writer, const struct perf_stamp *stamp)
{
	struct perf_event_header header;

	memcpy(&header, writer->record->data, sizeof(header));
	if (stamp) {
		perf_record_pair(writer, stamp->pid, stamp->tid);
		perf_record_u64(writer, (uint64_t)MAX(stamp->ns, 0));
		perf_record_pair(writer, stamp->cpu, 0);
		perf_record_u64(writer,
				is_about_trace(header.type) ? TRACE_EVENT_ID : SIDEBAND_EVENT_ID);
	}
	g_assert(writer->record->len <= UINT16_MAX);
	header.size = (uint16_t)writer->record->len;
	memcpy(writer->record->data, &header, sizeof(header));
	if (header.type == RECORD_AUXTRACE) {
		struct perf_section place = { (uint64_t)ftello(writer->out), header.size };

		g_array_append_val(writer->index, place);
	}
	fwrite(writer->record->data, 1, header.size, writer->out);
}

static GBytes *text_feature(const char *text)
{
	uint32_t size = (uint32_t)(strlen(text) / TEXT_ALIGNMENT + 1) * TEXT_ALIGNMENT;
	char *bytes = g_malloc0(sizeof(size) + size);

	memcpy(bytes, &size, sizeof(size));
	g_strlcpy(bytes + sizeof(size), text, size);
	return g_bytes_new_take(bytes, sizeof(size) + size);
}

static GBytes *index_feature(const GArray *index)
{
	GByteArray *bytes = g_byte_array_new();
	uint64_t count = index->len;

	g_byte_array_append(bytes, (const uint8_t *)&count, sizeof(count));
	g_byte_array_append(bytes, (const uint8_t *)index->data,
			    index->len * (unsigned)sizeof(struct perf_section));
	return g_byte_array_free_to_bytes(bytes);
}

static void write_features(const struct perf_writer *writer, const char *host,
			   struct perf_header *header)
{
	struct {
		enum perf_feature bit;
		GBytes *bytes;
	} features[] = {
		{ FEATURE_HOSTNAME, text_feature(host ?: "") },
		{ FEATURE_ARCH, text_feature("aarch64") },
		{ FEATURE_AUXTRACE, index_feature(writer->index) },
	};
	struct perf_section section = { .offset = header->data.offset + header->data.size +
						  G_N_ELEMENTS(features) * sizeof(section) };

	for (size_t i = 0; i < G_N_ELEMENTS(features); i++) {
		section.size = g_bytes_get_size(features[i].bytes);
		fwrite(&section, sizeof(section), 1, writer->out);
		section.offset += section.size;
		header->features[0] |= UINT64_C(1) << features[i].bit;
	}
	for (size_t i = 0; i < G_N_ELEMENTS(features); i++) {
		g_autoptr(GBytes) bytes = features[i].bytes;

		fwrite(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), 1, writer->out);
	}
}

static struct file_event describe_event(uint32_t type, uint64_t config, unsigned number)
{
	return (struct file_event){
		.attr = { .type = type,
			  .size = sizeof(struct perf_event_attr),
			  .config = config,
			  .sample_period = 1,
			  .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
					 PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER,
			  .sample_id_all = 1 },
		.ids = { offsetof(struct front, ids) + number * sizeof(uint64_t),
			 sizeof(uint64_t) },
	};
}

void perf_writer_finish(struct perf_writer *writer, uint64_t config, const char *host)
{
	struct front front = {
		.header = { .size = sizeof(struct perf_header),
			    .attr_size = sizeof(struct file_event),
			    .attrs = { offsetof(struct front, events), sizeof(front.events) },
			    .data = { sizeof(front),
				      (uint64_t)ftello(writer->out) - sizeof(front) } },
		.ids = { TRACE_EVENT_ID, SIDEBAND_EVENT_ID },
		.events = { describe_event(PERF_WRITER_PMU, config, 0),
			    describe_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, 1) },
	};
	struct perf_event_attr *sideband = &front.events[1].attr;

	sideband->mmap = sideband->mmap2 = sideband->comm = sideband->task = sideband->build_id = 1;
	memcpy(front.header.magic, PERF_MAGIC, sizeof(front.header.magic));
	write_features(writer, host, &front.header);
	fseeko(writer->out, 0, SEEK_SET);
	fwrite(&front, sizeof(front), 1, writer->out);
}
