/* What recording costs a busy CPU, and how far back its ring then reaches. */
#pragma once

#include "client/doctor/examined_daemon.h"

/* Into @json, or printed if that is NULL. The daemon is paused and resumed again and again. */
bool measure_overhead(struct examined_daemon *examined, json_object *json, GError **error);
