/* Why one call of a function took longer than another. */
#pragma once

#include "client/views/distribution.h"

/* @typical may be NULL. Prints for people, or adds to @json if that is not NULL. */
void explain(struct session *session, const struct distribution *distribution,
	     const struct timed_call *slow, const struct timed_call *typical, bool fold_kernel,
	     json_object *json);

/* Returns NULL if there is no such call. */
const struct session_thread *sample_read(struct session *session, const struct timed_call *sample,
					 struct call *ret_call);
void sample_to_json(json_object *object, struct session *session, const struct timed_call *sample);
