#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/cli/output_guard.h"
#include "daemon/worker/export/export.h"
#include "daemon/worker/verbs/verbs.h"

enum format_trait {
	TAKES_STREAM = 1 << 0,
	TAKES_IMAGE = 1 << 1,
	PRINTS_JSON = 1 << 2,
	NEEDS_NO_DECODE = 1 << 3,
	NEEDS_TRACE = 1 << 4,
	TAKES_SYMFS = 1 << 5,
};

static const struct trace_export_format {
	const char *name, *summary;
	bool (*write)(const struct export *export, GError **error);
	unsigned traits, output_flags;
} formats[] = {
	{ "ranges", "'start end count' for each run of instructions", export_ranges,
	  TAKES_STREAM | PRINTS_JSON | NEEDS_TRACE, 0 },
	{ "perf", "a perf.data, with its binaries in FILE.symfs", export_perf,
	  NEEDS_TRACE | TAKES_SYMFS, OUTPUT_BINARY | OUTPUT_SEEKABLE | OUTPUT_PRIVATE },
	{ "autofdo", "counts of ranges and branches, for create_llvm_prof and create_gcov",
	  export_autofdo, TAKES_IMAGE, 0 },
	{ "branch-list", "simpleperf's compact counts of branch outcomes", export_branch_list,
	  TAKES_IMAGE, OUTPUT_BINARY },
	{ "lcov", "how often each source line ran, for genhtml", export_lcov, TAKES_IMAGE, 0 },
	{ "bundle", "one file with the trace and its binaries, for another machine", export_bundle,
	  NEEDS_NO_DECODE, OUTPUT_BINARY | OUTPUT_SEEKABLE | OUTPUT_PRIVATE },
};

struct trace_export_request {
	char *format, *output, *image, *symfs;
	gint64 stream;
};

static void request_clear(struct trace_export_request *request)
{
	g_free(request->format);
	g_free(request->output);
	g_free(request->image);
	g_free(request->symfs);
}

static char *describe_formats(void)
{
	GString *text = g_string_new("Formats that read the trace:\n");

	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
		g_string_append_printf(text, "  %-12s %s\n", formats[i].name, formats[i].summary);
	return g_string_free(text, false);
}

static const struct trace_export_format *choose_format(const struct trace_export_request *request,
						       bool json, GError **error)
{
	const struct trace_export_format *format = NULL;

	for (size_t i = 0; request->format && i < G_N_ELEMENTS(formats); i++)
		if (g_ascii_strcasecmp(formats[i].name, request->format) == 0)
			format = &formats[i];
	if (!request->format)
		set_error(error, EINVAL, "choose a format with --format");
	else if (!format)
		set_error(error, EINVAL, "there is no format '%s'", request->format);
	else if (request->stream != ALL_STREAMS && !(format->traits & TAKES_STREAM))
		set_error(error, EINVAL, "the format %s does not take --stream", format->name);
	else if (request->image && !(format->traits & TAKES_IMAGE))
		set_error(error, EINVAL, "the format %s does not take --image", format->name);
	else if (request->symfs && !(format->traits & TAKES_SYMFS))
		set_error(error, EINVAL, "the format %s does not take --symfs", format->name);
	else if (!json || format->traits & PRINTS_JSON ||
		 output_leaves_room_for_json(request->output, format->name, error))
		return format;
	return NULL;
}

static void print_receipt(const struct export *export, const struct trace_export_format *format)
{
	json_object *receipt = json_object_new_object();

	json_set_int(receipt, "id", export->id);
	json_set_text(receipt, "format", format->name);
	json_set_text(receipt, "file", export->output->name);
	json_print(stdout, receipt);
}

static bool run_export(const struct command *command, const struct trace_export_request *request,
		       GError **error)
{
	const struct trace_export_format *format = choose_format(request, command->json, error);
	struct export export = { .store_option = command->store,
				 .stream = MAX(request->stream, 0),
				 .image = request->image,
				 .symfs = request->symfs };
	AUTO(store)
	struct store *store =
		format ? session_locate(command->store, command->argv[1], &export.id, error) : NULL;
	AUTO(session) struct session *session = NULL;
	AUTO(output_file) struct output_file *output = NULL;
	bool written;

	if (!store || !output_spares_sessions(request->output, store, command->store, error))
		return false;
	if (format->traits & NEEDS_NO_DECODE) {
		session = session_open_id(store, export.id, NULL);
	} else {
		session = session_open_id(store, export.id, error);
		if (!session || !session_check_exact(session, error) ||
		    !check_stream(session, request->stream, error) ||
		    (format->traits & NEEDS_TRACE && !check_has_trace(session, error)))
			return false;
	}
	output = output_file_open(request->output, format->output_flags, error);
	if (!output)
		return false;
	export.store = store;
	export.session = session;
	export.output = output;
	export.out = output->stream;
	export.json = command->json && format->traits & PRINTS_JSON && !output->path;
	written = format->write(&export, error);
	if (!store_check_present(store, export.id, error) || !written ||
	    !output_file_commit(output, error))
		return false;
	if (command->json && output->path)
		print_receipt(&export, format);
	return true;
}

int verb_export_trace(struct command *command)
{
	__attribute__((cleanup(
		request_clear))) struct trace_export_request request = { .stream = ALL_STREAMS };
	const GOptionEntry entries[] = {
		{ "format", 'f', 0, G_OPTION_ARG_FILENAME, &request.format, "What to write",
		  "FORMAT" },
		{ "output", 'o', 0, G_OPTION_ARG_FILENAME, &request.output,
		  "Write to this file, not to standard output", "FILE" },
		{ "stream", 0, 0, G_OPTION_ARG_INT64, &request.stream,
		  "Only this row of 'streams' (ranges)", "ID" },
		{ "image", 0, 0, G_OPTION_ARG_FILENAME, &request.image,
		  "Only this binary (autofdo, branch-list, lcov)", "PATH" },
		{ "symfs", 0, 0, G_OPTION_ARG_FILENAME, &request.symfs,
		  "Put the binaries here, not in FILE.symfs (perf)", "DIR" },
		{ 0 },
	};
	g_autofree char *details = describe_formats();
	g_autoptr(GError) error = NULL;

	command->details = details;
	if (!command_parse(command, entries, 1, 1))
		return EXIT_USAGE;
	return run_export(command, &request, &error) ? EXIT_SUCCESS : worker_failed(command, error);
}
