/* Running the user's gdb on a server of ours. */
#pragma once

#include "common/base/util.h"

/* A private directory with what gdb needs at its start. The caller removes it. */
char *gdb_directory_make(GError **error);

/* Run gdb with @arguments, and wait for it. It starts @server, the words of a command. Returns its
 * exit status, or -1.
 */
int gdb_launch(const char *directory, char *const *server, char *const *arguments, GError **error);
