#include "client/export/export.h"

#include <stdlib.h>
#include <string.h>

#include "client/export/page_answer.h"
#include "client/support/relations.h"
#include "client/support/verbs.h"
#include "common/cli/export_format.h"
#include "common/cli/output_guard.h"

#define DEFAULT_MAX_CALLS 2000000

static bool (*const writers[N_EXPORT_KINDS])(struct export_job *job, GError **error) = {
	[EXPORT_HTML] = export_html,	 [EXPORT_PERFETTO] = export_perfetto,
	[EXPORT_FOLDED] = export_folded, [EXPORT_NDJSON] = export_ndjson,
	[EXPORT_SQLITE] = export_sqlite, [EXPORT_PPROF] = export_pprof,
};

struct export_request {
	char *format, *output, *relation, *weight;
	gint64 max_calls;
};

static void request_clear(struct export_request *request)
{
	g_free(request->format);
	g_free(request->output);
	g_free(request->relation);
	g_free(request->weight);
}

/* The format decides who parses the other options. */
static const struct export_format *peek_format(const struct command *command)
{
	const char *name = NULL;

	for (int i = 1; i < command->argc; i++) {
		const char *word = command->argv[i];

		if (g_str_has_prefix(word, "--format="))
			name = word + strlen("--format=");
		else if (i + 1 < command->argc &&
			 (strcmp(word, "--format") == 0 || strcmp(word, "-f") == 0))
			name = command->argv[++i];
	}
	return export_format_find(name);
}

static bool check_request(const struct export_request *request, const struct export_format *format,
			  GError **error)
{
	if (request->relation &&
	    (format->kind != EXPORT_NDJSON || !g_strv_contains(relation_names, request->relation)))
		return fail(error,
			    "--relation takes the name of a relation, such as calls, with ndjson");
	if (request->weight &&
	    (format->kind != EXPORT_FOLDED || (strcmp(request->weight, "time") != 0 &&
					       strcmp(request->weight, "instructions") != 0)))
		return fail(error, "--weight takes time or instructions, with folded");
	return request->max_calls > 0 || fail(error, "--max-calls must be at least 1");
}

static void print_result(const struct view *view, const struct export_format *format,
			 const char *path)
{
	json_object *result = json_object_new_object();

	json_set_int(result, "id", view->session->id);
	json_set_text(result, "format", format->name);
	json_set_text(result, "file", path);
	json_print(stdout, result);
}

static const char *why_empty(const struct view *view, const struct export_request *request)
{
	uint64_t instructions = 0;

	if (request->relation)
		return "the relation has no such rows";
	if (!view->threads->len)
		return "the session holds counts only";
	if (view->session->best_source == SOURCE_SPE)
		return "SPE's samples have no calls; `backtrail memory` and `branches` show them";
	for (unsigned i = 0; i < view->threads->len; i++)
		instructions += view_thread(view, i)->instructions;
	return instructions ? "no traced call matches"
			    : "no instruction could be decoded; `backtrail show` says why";
}

/* A timeline draws every source, so a long window does not put samples in the place of trace. */
static void choose_main_source(const struct view *view)
{
	if (view->filter->spans_sources && !view->filter->asked_source)
		view->filter->source = view->session->best_source;
}

static void write_export(struct view *view, const struct export_format *format,
			 const struct export_request *request)
{
	bool is_possible = (g_strcmp0(request->weight, "instructions") != 0 ||
			    session_check_exact(view->session, &view->error)) &&
			   output_spares_sessions(request->output, view->session->store,
						  view->command->store, &view->error);
	AUTO(output_file)
	struct output_file *output =
		is_possible ? output_file_open(request->output, format->output_flags, &view->error)
			    : NULL;
	AUTO(page_answer)
	struct page_answer *answer =
		output && format->kind == EXPORT_HTML ? page_answer_new(view) : NULL;
	struct export_job job = {
		.session = view->session,
		.filter = view->filter,
		.threads = view->threads,
		.output = output,
		.relation = request->relation,
		.by_time = g_strcmp0(request->weight, "time") == 0,
		.max_calls = (uint64_t)request->max_calls,
		.answer = answer,
	};

	choose_main_source(view);
	if (!output || !writers[format->kind](&job, &view->error) || view->session->error)
		return;
	if (!job.items)
		set_error(&view->error, 0, "there is nothing to export: %s",
			  why_empty(view, request));
	else if (output_file_commit(output, &view->error) && view->command->json &&
		 !output_is_standard(request->output))
		print_result(view, format, request->output);
}

int verb_export(struct command *command)
{
	__attribute__((cleanup(
		request_clear))) struct export_request request = { .max_calls = DEFAULT_MAX_CALLS };
	const GOptionEntry options[] = {
		{ "format", 'f', 0, G_OPTION_ARG_FILENAME, &request.format,
		  "One of the formats below", "FORMAT" },
		{ "output", 'o', 0, G_OPTION_ARG_FILENAME, &request.output,
		  "Write here (default: standard output)", "FILE" },
		{ "max-calls", 0, 0, G_OPTION_ARG_INT64, &request.max_calls,
		  "html: keep this many of the longest calls (default: 2000000)", "N" },
		{ "weight", 0, 0, G_OPTION_ARG_FILENAME, &request.weight,
		  "folded: what a stack weighs (default: instructions)", "instructions|time" },
		{ "relation", 0, 0, G_OPTION_ARG_FILENAME, &request.relation,
		  "ndjson: only this relation", "NAME" },
		{ 0 },
	};
	const struct export_format *format = peek_format(command);
	g_autofree char *details = export_formats_describe(
		"Formats:\n", 0,
		"\nFrom perf on, each has options of its own: see --format FORMAT --help.\n");
	AUTO_VIEW struct view view = { 0 };

	if (format && format->traits & BY_WORKER)
		return verb_in_worker(command);
	command->details = details;
	if (!view_parse(&view, command, options, 1))
		return EXIT_USAGE;
	if (!format && request.format)
		return command_misused(command, "there is no format '%s'", request.format);
	if (!format)
		return command_misused(command, "expected --format FORMAT");
	if (!check_request(&request, format, &view.error) ||
	    (command->json && !(format->traits & PRINTS_JSON) &&
	     !output_leaves_room_for_json(request.output, format->name, &view.error)))
		return command_misused(command, "%s", view.error->message);
	if (format->kind != EXPORT_FOLDED && format->kind != EXPORT_PPROF)
		filter_span_sources(view.filter);
	else if (g_strcmp0(request.weight, "instructions") == 0)
		view.filter->usable_sources = SOURCE_BIT(SOURCE_TRACE);
	if (view_open_or_counts(&view, FILTER_ALL_THREADS))
		write_export(&view, format, &request);
	else if (view.session)
		g_prefix_error(&view.error, "there is nothing to export: ");
	return view_end(&view);
}
