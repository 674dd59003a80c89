/* The daemon's log: structured journal entries under systemd, else lines on standard error. */
#pragma once

#include <syslog.h>

#include "common/base/util.h"

/* MESSAGE_ID values. They are listed in docs/service.md, and never change. */
#define MESSAGE_SESSION_SAVED "5f0c8a1e7b6d4c39a2e41d93b07f6c58"
#define MESSAGE_SESSION_DECODED "c3d19b7240ae4f8e9b5a66f1e28d0734"
#define MESSAGE_SESSION_FAILED "8e47f2a9d1c54b06b3f8a5c7902e1d6b"
#define MESSAGE_SESSION_REMOVED "21b6e5d48f3a47c1859d0c7ae6f4b392"

/* @priority is LOG_ERR, LOG_WARNING, LOG_NOTICE or LOG_INFO. The text need not be trusted. */
void log_message(int priority, const char *format, ...) G_GNUC_PRINTF(2, 3);

struct log_session {
	const char *message_id;
	int64_t id;	    /* 0 if it never got one */
	const char *rule;   /* or NULL */
	char *const *facts; /* NAME=VALUE each, for the journal; or NULL */
};

void log_session(int priority, struct log_session session, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
