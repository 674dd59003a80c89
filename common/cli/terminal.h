/* Standard output for people: colour and a pager on a terminal, plain text anywhere else. */
#pragma once

#include "common/cli/command.h"

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_DIM, STYLE_KERNEL, STYLE_ALERT };

/* Call once the answer is sure to follow. The pager is waited for when the program exits. */
void terminal_begin(const struct command *command);

/* What @print writes to standard output, in colour. Every escape sequence in it is a style. */
char *terminal_capture(void (*print)(void *context), void *context);

/* The escape sequence that starts @style; empty without colour. */
const char *terminal_style(enum style style);

/* Print, with whatever the arguments hold made safe by text_escape(). The format may start and end
 * with newlines, and has none between.
 */
void say(enum style style, const char *format, ...) G_GNUC_PRINTF(2, 3);
