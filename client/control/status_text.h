/* The daemon's status, for people. */
#pragma once

#include "common/base/json.h"

void status_print(json_object *status);
/* The first line alone. */
void status_print_headline(json_object *status);
