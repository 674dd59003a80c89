/* The views of a sampled session, where they differ from those of trace. Every row of their JSON
 * has `sampled`.
 */
#pragma once

#include "client/support/call_tree.h"
#include "client/support/view.h"

/* It ends the view, and returns its exit status. */
int sampled_tail(struct view *view, unsigned lines);

void sampled_tree(struct view *view, unsigned index, const struct call_tree *tree);

/* A part of `show`: into @json, or printed if that is NULL. */
void sampled_show_coverage(struct session *session, json_object *json);
