/* Which Arm CPU this is, and what is wrong with its TRBE. */
#pragma once

#include "common/base/util.h"

/* MIDR_EL1 by the sysfs at @sys; -1 on another architecture, and for a CPU that is offline. */
int64_t cpu_midr(const char *sys, int cpu);

/* Also if the model is not known. */
bool trbe_cannot_overwrite(int64_t midr);
/* The driver refuses it. */
bool trbe_is_broken(int64_t midr);
