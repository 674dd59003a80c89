/* A record is one edge. Every range that runs comes after exactly one branch, so the record also
 * stands for the straight code from where that branch led to the next one.
 */
#include "daemon/worker/export/sampled_profile.h"

#include <string.h>

#include "common/session/operations.h"
#include "daemon/worker/decode/follow/a64.h"
#include "daemon/worker/model/images.h"

#define LONGEST_RANGE (64 * KIB)

/* Returns 0 if no branch ends the code at @offset. */
static uint64_t range_end(const struct replay_image *image, uint64_t offset)
{
	for (uint64_t at = offset;
	     at < image->size && image->size - at >= A64_SIZE && at - offset < LONGEST_RANGE;
	     at += A64_SIZE) {
		uint32_t instruction;
		enum ending ending;

		memcpy(&instruction, image->bytes + at, sizeof(instruction));
		ending = a64_classify(instruction, false).ending;
		if (a64_is_undefined(instruction))
			break;
		if (ending != ENDING_NONE && ending != ENDING_BARRIER)
			return at + A64_SIZE;
	}
	return 0;
}

static void add_branch(struct profile *profile, const struct image *image,
		       const struct operation_site *site, const struct operation *branch,
		       uint64_t weight)
{
	const bool is_taken = operation_is_taken(branch);
	const uint64_t next =
		site->file_offset + (is_taken ? branch->operand - site->address : A64_SIZE);
	struct symbol symbol;
	/* An indirect branch may leave for another image, which lies at any distance. */
	const bool stays = !is_taken || (branch->flags & OPERATION_HAS_OPERAND &&
					 (!(branch->flags & OPERATION_INDIRECT) ||
					  symbols_find(image->public.symbols, next, &symbol)));
	const uint64_t end = stays ? range_end(&image->public, next) : 0;

	if (is_taken && stays)
		profile_add_edge(profile, &image->public, site->file_offset, next, weight);
	if (end)
		profile_add(profile,
			    &(struct replay_range){ .start = next,
						    .end = end,
						    .a64 = true,
						    .image = &image->public,
						    .offset = next },
			    weight);
}

bool sampled_profile_read(struct session_profile *read, const struct export *export, GError **error)
{
	AUTO_OPERATIONS struct operation_cursor cursor =
		operation_cursor_open(export->session, TIME_MIN, TIME_MAX);
	const char *filters = operation_sampling(export->session).filters;
	const struct operation *operation;
	bool has_branch = false;

	while ((operation = operation_cursor_next(&cursor))) {
		const struct operation_site *site =
			operation_site(export->session, operation->site_id);
		struct image *image = images_find(read->images, site->image_id);

		has_branch |= operation->kind == OPERATION_BRANCH;
		if (operation->kind != OPERATION_BRANCH || !(operation->events & EVENT_RETIRED) ||
		    !image)
			continue;
		images_open(read->images, image);
		if (image->public.bytes)
			add_branch(read->profile, image, site, operation, cursor.weight);
	}
	if (has_branch && filters && (strstr(filters, "event") || strstr(filters, "latency")))
		log_warning("SPE kept only what passed %s, so the profile is not of all branches",
			    filters);
	return session_check(export->session, error) &&
	       (has_branch || fail(error, "there is nothing to export: SPE sampled no branch"));
}
