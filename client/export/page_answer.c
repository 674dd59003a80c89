#include "client/export/page_answer.h"

#include "client/views/incident.h"
#include "client/views/show.h"
#include "client/views/slow_call.h"

static void print_answer(void *view)
{
	show_decoded(view, false, NULL);
}

static int64_t number_in(json_object *row, const char *key)
{
	return json_object_get_int64(json_object_object_get(row, key));
}

/* They are taken from the answer itself, so that the page shows just those that it names. */
static void span_stretches(struct page_answer *answer, const struct view *view)
{
	g_autoptr(json_object) incident = json_object_new_object();
	json_object *rows;

	show_incident(view, true, incident);
	rows = json_object_object_get(incident, "stretches");
	for (size_t i = 0; rows && i < json_object_array_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		const int64_t from_ns = number_in(row, "from_ns");

		if (number_in(row, "thread_id") == view_thread(view, 0)->id &&
		    (answer->from_ns == NO_TIME || from_ns < answer->from_ns))
			answer->from_ns = from_ns;
	}
}

struct page_answer *page_answer_new(struct view *view)
{
	struct page_answer *answer = g_new(struct page_answer, 1);
	AUTO(fired_call) struct fired_call *call = NULL;

	*answer = (struct page_answer){ .from_ns = NO_TIME, .until_ns = NO_TIME };
	if (!view->threads->len)
		return answer;
	answer->text = terminal_capture(print_answer, view);
	if ((call = fired_call_find(view->session))) {
		answer->from_ns = call->from_ns;
		answer->until_ns = call->until_ns;
		answer->slow_call_id = call->call_id;
	} else {
		span_stretches(answer, view);
	}
	if (answer->from_ns >= view->filter->until_ns)
		answer->from_ns = NO_TIME;
	return answer;
}

void page_answer_free(struct page_answer *answer)
{
	if (answer)
		g_free(answer->text);
	g_free(answer);
}
