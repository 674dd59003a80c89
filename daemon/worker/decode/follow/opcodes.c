#include "daemon/worker/decode/follow/opcodes.h"

#include <string.h>

#include "daemon/worker/decode/follow/a64.h"

#define T32_FIRST_WIDE 0xe800

/* Code is withheld from an undefined instruction on, or OpenCSD would walk an image of zeros. */
uint32_t opcodes_adapt_a64(uint8_t *bytes, uint32_t size)
{
	for (uint32_t at = 0; at + A64_SIZE <= size; at += A64_SIZE) {
		uint32_t instruction;

		memcpy(&instruction, bytes + at, A64_SIZE);
		if (a64_is_undefined(GUINT32_FROM_LE(instruction)))
			return at;
		instruction = GUINT32_TO_LE(a64_for_opencsd(GUINT32_FROM_LE(instruction)));
		memcpy(bytes + at, &instruction, A64_SIZE);
	}
	return size;
}

/* Armv8.1-M's WLS and WLSTP skip a loop, and LE and LETP go back to its start. Each becomes BEQ. */
static void adapt_loop(uint16_t half[2])
{
	uint32_t halfwords = (half[1] & 0x7feU) | (half[1] >> 11 & 1);
	bool backwards = (half[0] & 15) == 15 && halfwords;

	if ((half[0] & 0xff80) != 0xf000 || (half[1] & 0xf001) != 0xc001)
		return;
	half[0] = backwards ? 0xf43f : 0xf000;
	half[1] = (uint16_t)(backwards ? 0xa800 | (-halfwords & 0x7ff) : 0x8000 | halfwords);
}

uint32_t opcodes_adapt_m_profile(uint8_t *bytes, uint32_t size)
{
	uint16_t half[2];
	uint32_t at = 0;

	for (; at + sizeof(half) <= size; at += half[0] < T32_FIRST_WIDE ? 2 : 4) {
		memcpy(half, bytes + at, sizeof(half));
		adapt_loop(half);
		memcpy(bytes + at, half, sizeof(half));
	}
	return size;
}
