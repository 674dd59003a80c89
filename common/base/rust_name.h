/* Rust's two manglings spell one function differently, and neither as its source does. */
#pragma once

#include "common/base/util.h"

enum name_match { NAME_DIFFERS, NAME_ENDS_SO, NAME_IS_SO };

bool symbol_is_rust(const char *symbol);

/* The path of the demangled @name, with no generic arguments, and with a method under its type:
 * "shop::Cache::get" for "<shop::Cache<u32> as shop::Store>::get".
 */
char *rust_path(const char *name);

/* Is @wanted that path, or its last parts? Generic arguments in @wanted must be those of @name. */
enum name_match rust_name_match(const char *name, const char *wanted);
