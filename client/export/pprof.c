/* A sample for each stack of each thread. A function is its one location, and has no address. */
#define ZLIB_CONST
#include <zlib.h>

#include "client/export/export.h"
#include "client/export/pprof.pb-c.h"
#include "client/support/call_tree.h"
#include "common/session/samples.h"

#define MAX_FRAMES 512
/* The location of the callers beyond that; no function has this id. */
#define MORE_CALLERS (UINT64_C(1) << 32)
#define MAX_MEASURES 4
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define ZLIB_MEMORY_LEVEL 8

struct pprof_writer {
	struct export_job *job;
	z_stream gzip;
	GByteArray *buffer;
	GHashTable *strings;  /* to their indexes */
	GHashTable *mappings; /* the indexes of their paths, which are their ids too */
	GHashTable *located;  /* ids */
	size_t measures;
	uint64_t gaps;
	bool cut_short;
};

static void compress_buffer(struct pprof_writer *writer, int flush)
{
	uint8_t packed[4 * KIB];

	writer->gzip.next_in = writer->buffer->data;
	writer->gzip.avail_in = writer->buffer->len;
	do {
		writer->gzip.next_out = packed;
		writer->gzip.avail_out = sizeof(packed);
		deflate(&writer->gzip, flush);
		fwrite(packed, 1, sizeof(packed) - writer->gzip.avail_out,
		       writer->job->output->stream);
	} while (!writer->gzip.avail_out);
	g_byte_array_set_size(writer->buffer, 0);
}

static void write_part(struct pprof_writer *writer, const Pprof__Profile *part)
{
	g_byte_array_set_size(writer->buffer, (unsigned)pprof__profile__get_packed_size(part));
	pprof__profile__pack(part, writer->buffer->data);
	compress_buffer(writer, Z_NO_FLUSH);
}

/* pprof prints its texts as they are, also on a terminal. */
static int64_t string_index(struct pprof_writer *writer, const char *text)
{
	Pprof__Profile part = PPROF__PROFILE__INIT;
	g_autofree char *safe = NULL;
	void *index;

	if (g_hash_table_lookup_extended(writer->strings, text, NULL, &index))
		return GPOINTER_TO_UINT(index);
	index = GUINT_TO_POINTER(g_hash_table_size(writer->strings));
	g_hash_table_insert(writer->strings, g_strdup(text), index);
	safe = text_escape(text);
	part.n_strings = 1;
	part.strings = &safe;
	write_part(writer, &part);
	return GPOINTER_TO_UINT(index);
}

/* Returns its id. */
static uint64_t write_mapping(struct pprof_writer *writer, const char *path)
{
	Pprof__Profile part = PPROF__PROFILE__INIT;
	Pprof__Mapping mapping = PPROF__MAPPING__INIT, *mappings = &mapping;

	mapping.file = string_index(writer, path);
	mapping.id = (uint64_t)mapping.file;
	mapping.has_functions = true;
	part.n_mappings = 1;
	part.mappings = &mappings;
	if (g_hash_table_add(writer->mappings, GSIZE_TO_POINTER(mapping.id)))
		write_part(writer, &part);
	return mapping.id;
}

static void write_location(struct pprof_writer *writer, uint64_t id, const char *name,
			   const char *image)
{
	Pprof__Profile part = PPROF__PROFILE__INIT;
	Pprof__Location location = PPROF__LOCATION__INIT, *locations = &location;
	Pprof__Line line = PPROF__LINE__INIT, *lines = &line;
	Pprof__Function function = PPROF__FUNCTION__INIT, *functions = &function;

	function.id = line.function = location.id = id;
	function.name = string_index(writer, name);
	location.mapping = write_mapping(writer, image && *image ? image : "[none]");
	location.n_lines = part.n_locations = part.n_functions = 1;
	location.lines = &lines;
	part.locations = &locations;
	part.functions = &functions;
	write_part(writer, &part);
}

static uint64_t locate(struct pprof_writer *writer, uint64_t id)
{
	static const struct session_function more = { .name = "[more callers]" };
	const struct session_function *function;

	if (!g_hash_table_add(writer->located, GSIZE_TO_POINTER(id)))
		return id;
	function =
		id == MORE_CALLERS ? &more : session_function(writer->job->session, (uint32_t)id);
	write_location(writer, id, function->label, function->image);
	return id;
}

static void write_measures(struct pprof_writer *writer)
{
	static const char *const traced[MAX_MEASURES][2] = { { "instructions", "count" },
							     { "calls", "count" },
							     { "cpu", "nanoseconds" },
							     { "wall", "nanoseconds" } };
	static const char *const sampled[][2] = { { "samples", "count" },
						  { "cpu", "nanoseconds" } };
	const bool is_sampled = writer->job->filter->source == SOURCE_SAMPLES;
	const char *const(*names)[2] = is_sampled ? sampled : traced;
	const struct session *session = writer->job->session;

	/* Ticks are no nanoseconds. */
	writer->measures =
		is_sampled || !session->has_times || session->has_only_ticks ? 2 : MAX_MEASURES;
	for (size_t i = 0; i < writer->measures; i++) {
		Pprof__Profile part = PPROF__PROFILE__INIT;
		Pprof__Measure measure = PPROF__MEASURE__INIT, *measures = &measure;

		measure.name = string_index(writer, names[i][0]);
		measure.unit = string_index(writer, names[i][1]);
		part.n_measures = 1;
		part.measures = &measures;
		part.default_measure = i ? 0 : measure.name;
		write_part(writer, &part);
	}
}

static void write_sample(struct pprof_writer *writer, const struct tree_node *node,
			 Pprof__Sample sample)
{
	const struct tree_totals *totals = &node->tallies[0];
	int64_t values[MAX_MEASURES] = { (int64_t)totals->self_instructions,
					 (int64_t)totals->entries, totals->self_on_cpu_ns,
					 totals->self_ns };
	Pprof__Profile part = PPROF__PROFILE__INIT;
	Pprof__Sample *samples = &sample;
	uint64_t locations[MAX_FRAMES + 1];

	if (writer->job->filter->source == SOURCE_SAMPLES) {
		if (!values[0])
			return;
		values[1] = values[0] * sample_period(writer->job->session);
	}
	for (; node->parent && sample.n_locations < MAX_FRAMES; node = node->parent)
		locations[sample.n_locations++] = locate(writer, node->function_id);
	if (node->parent) {
		locations[sample.n_locations++] = locate(writer, MORE_CALLERS);
		writer->cut_short = true;
	}
	sample.locations = locations;
	sample.n_values = writer->measures;
	sample.values = values;
	part.n_samples = 1;
	part.samples = &samples;
	write_part(writer, &part);
	writer->job->items++;
}

static void write_thread(struct pprof_writer *writer, const struct session_thread *thread)
{
	g_autofree char *pid = g_strdup_printf("%d", thread->pid),
			*tid = g_strdup_printf("%d", thread->tid);
	const char *const texts[][2] = { { "thread", thread->comm },
					 { "pid", thread->pid < 0 ? NULL : pid },
					 { "tid", thread->tid < 0 ? NULL : tid } };
	Pprof__Label labels[G_N_ELEMENTS(texts)], *pointers[G_N_ELEMENTS(texts)];
	Pprof__Sample model = PPROF__SAMPLE__INIT;
	AUTO(call_tree) struct call_tree *tree = call_tree_new();

	model.labels = pointers;
	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
		if (!texts[i][1])
			continue;
		pprof__label__init(&labels[i]);
		labels[i].key = string_index(writer, texts[i][0]);
		labels[i].text = string_index(writer, texts[i][1]);
		pointers[model.n_labels++] = &labels[i];
	}
	tree->merges_eras = tree->omits_context = true;
	call_tree_add(tree,
		      (struct walk){ writer->job->session, thread, .filter = writer->job->filter });
	for (const struct tree_node *node = &tree->root; (node = node_next(node, true));)
		if (!node->function_id)
			writer->gaps += node->tallies[0].calls;
		else if (node->tallies[0].calls)
			write_sample(writer, node, model);
}

/* The file may be read by somebody who never saw the warnings. */
static void remark(struct pprof_writer *writer, const char *text)
{
	Pprof__Profile part = PPROF__PROFILE__INIT;
	int64_t index = string_index(writer, text);

	part.n_comments = 1;
	part.comments = &index;
	write_part(writer, &part);
}

static void write_remarks(struct pprof_writer *writer)
{
	const struct export_job *job = writer->job;
	const char *caveat = times_caveat(job->session, job->filter->source);
	g_autofree char *gaps =
		g_strdup_printf("Not counted: what ran in %s %s.", format_count(writer->gaps).text,
				writer->gaps == 1 ? "gap" : "gaps");

	if (caveat)
		remark(writer, caveat);
	if (writer->gaps)
		remark(writer, gaps);
	if (writer->cut_short)
		log_warning("callers beyond the innermost %d frames are [more callers]",
			    MAX_FRAMES);
	if (job->filter->source == SOURCE_TRACE && job->session->sample_hz &&
	    !job->filter->asked_source)
		log_warning(
			"this is from trace alone; `--source samples` gives the samples, which reach further back");
	warn_gap_count(writer->gaps);
}

bool export_pprof(struct export_job *job, UNUSED GError **error)
{
	g_autoptr(GByteArray) buffer = g_byte_array_new();
	g_autoptr(GHashTable) strings =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GHashTable) mappings = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) located = g_hash_table_new(NULL, NULL);
	struct pprof_writer writer = { job, .buffer = buffer, .strings = strings,
				       .mappings = mappings, .located = located };

	if (deflateInit2(&writer.gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS,
			 ZLIB_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
		out_of_memory();
	string_index(&writer, "");
	/* pprof takes the first for the program that the profile is of. */
	write_mapping(&writer, session_name(job->session->store, job->session->id).text);
	write_measures(&writer);
	for (unsigned i = 0; i < job->threads->len; i++)
		write_thread(&writer, job->threads->pdata[i]);
	write_remarks(&writer);
	compress_buffer(&writer, Z_FINISH);
	deflateEnd(&writer.gzip);
	return true;
}
