/* The report in words. Each line is printed as it comes, and kept for the file. */
#pragma once

#include "common/base/json.h"
#include "common/cli/terminal.h"

struct transcript {
	GPtrArray *lines;
	bool is_silent;
};

void transcript_add(struct transcript *transcript, enum style style, const char *label,
		    const char *format, ...) G_GNUC_PRINTF(4, 5);

/* A copy of a message that may be published: each path in it is cut to what names no one. */
char *without_paths(const char *message);
