/* The views of a sampled session, where they differ from those of trace. Every row of their JSON
 * has `sampled`.
 */
#pragma once

#include "client/support/call_tree.h"
#include "client/support/view.h"

struct sample;

/* The sample that stands for @thread at @ns, or at the trigger for TIME_MAX. Returns false if none
 * passes @filter, which may be NULL.
 */
bool sampled_find(struct session *session, const struct session_thread *thread,
		  const struct filter *filter, int64_t ns, struct sample *ret_sample);

/* These end the view, and return its exit status. @ns is TIME_MAX for the trigger. */
int sampled_tail(struct view *view, unsigned lines);
int sampled_stack(struct view *view, int64_t ns);

void sampled_tree(struct view *view, unsigned index, const struct call_tree *tree);

/* Parts of `show`: into @json, or printed if that is NULL. */
void sampled_show_stack(const struct view *view, json_object *json);
void sampled_show_coverage(struct session *session, json_object *json);
