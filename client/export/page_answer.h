/* What the page opens with: the answer of `show`, and the time that it is about. */
#pragma once

#include "client/support/view.h"

struct page_answer {
	char *text; /* as on a terminal, with its styles */
	/* Of the slow call, or of the first thread's long stretches; NO_TIME if none is exported.
	 */
	int64_t from_ns, until_ns;
	int64_t slow_call_id; /* its row of `calls`, or 0 */
};

struct page_answer *page_answer_new(struct view *view);
void page_answer_free(struct page_answer *answer);
DEFINE_AUTO(page_answer)
