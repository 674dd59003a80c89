#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/cli/export_format.h"
#include "common/cli/output_guard.h"
#include "daemon/worker/export/export.h"
#include "daemon/worker/verbs/verbs.h"

static bool (*const writers[N_EXPORT_KINDS])(const struct export *export, GError **error) = {
	[EXPORT_BUNDLE] = export_bundle,
	[EXPORT_PERF] = export_perf,
	[EXPORT_AUTOFDO] = export_autofdo,
	[EXPORT_BRANCH_LIST] = export_branch_list,
	[EXPORT_LCOV] = export_lcov,
	[EXPORT_RANGES] = export_ranges,
	[EXPORT_SPE_RECORDS] = export_spe_records,
};

struct trace_export_request {
	char *format, *output, *image, *symfs, *source;
	gint64 stream;
};

static void request_clear(struct trace_export_request *request)
{
	g_free(request->format);
	g_free(request->output);
	g_free(request->image);
	g_free(request->symfs);
	g_free(request->source);
}

static const struct export_format *choose_format(const struct trace_export_request *request,
						 bool json, GError **error)
{
	const struct export_format *format = export_format_find(request->format);

	if (!request->format)
		set_error(error, EINVAL, "choose a format with --format");
	else if (!format || !(format->traits & BY_WORKER))
		set_error(error, EINVAL, "there is no format '%s'", request->format);
	else if (request->stream != ALL_STREAMS && !(format->traits & TAKES_STREAM))
		set_error(error, EINVAL, "the format %s does not take --stream", format->name);
	else if (request->image && !(format->traits & TAKES_IMAGE))
		set_error(error, EINVAL, "the format %s does not take --image", format->name);
	else if (request->symfs && !(format->traits & TAKES_SYMFS))
		set_error(error, EINVAL, "the format %s does not take --symfs", format->name);
	else if (request->source && !(format->traits & TAKES_SOURCE))
		set_error(error, EINVAL, "the format %s does not take --source", format->name);
	else if (!json || format->traits & PRINTS_JSON ||
		 output_leaves_room_for_json(request->output, format->name, error))
		return format;
	return NULL;
}

static void print_receipt(const struct export *export, const struct export_format *format)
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
	const struct export_format *format = choose_format(request, command->json, error);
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
		if (!session ||
		    !choose_spe(session,
				format->traits & TAKES_SOURCE ? request->source
				: format->traits & NEEDS_SPE  ? "spe"
							      : "trace",
				&export.from_spe, error) ||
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
	written = writers[format->kind](&export, error);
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
		{ "source", 0, 0, G_OPTION_ARG_FILENAME, &request.source,
		  "Count from this source (autofdo; default: trace, if there is any)",
		  "trace|spe" },
		{ 0 },
	};
	g_autofree char *details =
		export_formats_describe("Formats that read the trace:\n", BY_WORKER, "");
	g_autoptr(GError) error = NULL;

	command->details = details;
	if (!command_parse(command, entries, 1, 1))
		return EXIT_USAGE;
	return run_export(command, &request, &error) ? EXIT_SUCCESS : worker_failed(command, error);
}
