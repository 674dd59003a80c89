/* The trace hardware and its drivers, as the files under a root directory show them. */
#pragma once

#include "client/doctor/findings.h"

void check_machine(struct findings *findings, const char *root);

/* What shows this to be a virtual machine, or NULL. */
char *virtual_machine_sign(const char *root);
