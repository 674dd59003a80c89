/* Code as OpenCSD should see it. Branches that are newer than the library are swapped for older
 * ones that go to the same place, or it would walk past them.
 */
#pragma once

#include "common/base/util.h"

/* Each rewrites @bytes, which start at an instruction, and returns how many of them to offer. */
uint32_t opcodes_adapt_a64(uint8_t *bytes, uint32_t size);
uint32_t opcodes_adapt_m_profile(uint8_t *bytes, uint32_t size);
