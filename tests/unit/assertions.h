#pragma once

#include <glib.h>
#include <string.h>

/* g_assert_cmpmem() does not compile with -Wconversion. */
#define assert_same_bytes(a, b, size) g_assert_cmpint(memcmp(a, b, size), ==, 0)
