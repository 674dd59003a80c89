/* How threads and calls are put in words and in JSON, alike in every view. */
#pragma once

#include "common/base/json.h"
#include "common/cli/terminal.h"
#include "common/session/traced_stack.h"

/* "server (tid 12, pid 10)" */
char *thread_describe(const struct session_thread *thread);
/* One that no source saw. */
char *unseen_thread_describe(int tid);
void thread_to_json(json_object *object, const struct session_thread *thread);

/* "NAME DETAIL (what the flags say)" */
char *call_describe(struct session *session, uint32_t function_id, const char *detail,
		    uint32_t flags);
/* What the flags say, in whole sentences; it may be empty. */
char *flags_explain(uint32_t flags);
enum style call_style(uint32_t flags);
void function_to_json(json_object *object, struct session *session, uint32_t function_id,
		      const char *detail);
void flags_to_json(json_object *object, uint32_t flags);
void call_to_json(json_object *object, struct session *session, int64_t id,
		  const struct call *call);

/* The word for bit @bit of calls.flags, or NULL past the last. */
const char *flag_name(unsigned bit);

/* Of what kind the times of @source are, unless they are plainly measured; else NULL. */
const char *times_caveat(const struct session *session, enum source_kind source);
