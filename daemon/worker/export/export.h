/* The export formats that need the trace itself, or the binaries. */
#pragma once

#include "common/cli/output_file.h"
#include "common/session/session.h"

struct export
{
	const struct store *store;
	const char *store_option; /* --store, or NULL */
	int64_t id;
	struct session *session; /* NULL in a bundle of a session that is not decoded */
	struct output_file *output;
	FILE *out; /* the output's stream */
	bool json;
	bool from_spe; /* and not from trace */

	int64_t stream;	   /* a row of `streams`, or 0 for all */
	const char *image; /* the path or name of the one binary that is wanted, or NULL */
	const char *symfs; /* where the binaries of a perf.data go, or NULL */
};

/* Each fails, saying why, if there is nothing to write. */
bool export_ranges(const struct export *export, GError **error);
bool export_perf(const struct export *export, GError **error);
bool export_autofdo(const struct export *export, GError **error);
bool export_branch_list(const struct export *export, GError **error);
bool export_lcov(const struct export *export, GError **error);
bool export_bundle(const struct export *export, GError **error);
bool export_spe_records(const struct export *export, GError **error);
