/* The bulk of the page: each track's calls and gaps, which page_model.js unpacks. */
#pragma once

#include "client/export/axis.h"

/* Beside a call's own flags: it reaches beyond --since or --until, and was cut to them. */
#define PAGE_FLAG_CUT (1U << 30)

/* What the records refer to. */
struct page_records {
	json_object *texts;	 /* the names of calls and the descriptions of gaps */
	json_object *flag_words; /* for each set of flags, what it says */
	json_object *remedies;	 /* for each reason of a gap, what to do, or null */
	uint64_t left_out, min_length;
	int64_t slow_call; /* how many calls precede the one that fired the rule, or -1 */
	uint32_t checksum;
};

/* As one element of the page. */
struct page_records *page_records_write(struct export_job *job, const GArray *tracks,
					const struct axis *axis);
void page_records_free(struct page_records *records);
DEFINE_AUTO(page_records)

void page_records_add_remedy(struct page_records *records, struct session *session,
			     const char *reason);
