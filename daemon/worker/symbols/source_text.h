/* Lines of the source files that this machine has. They may have changed since the build. */
#pragma once

#include "common/base/util.h"

struct source_text;

struct source_text *source_text_new(void);
void source_text_free(struct source_text *text);

/* Line @number of @path, from 1, without its indentation. NULL if there is none. */
char *source_text_line(struct source_text *text, const char *path, int number);
