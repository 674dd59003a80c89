/* Stack samples as ID.raw holds them. A row of `sample_chunks` is one zstd frame, of at most
 * RAW_CHUNK_SIZE bytes of whole samples. Everything is little-endian.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SAMPLED_SOURCE "sampled"

/* Of a user-space code address; the bits above may hold a pointer authentication code. */
#define USER_ADDRESS_MASK ((UINT64_C(1) << 48) - 1)

/* Unwinding needs only addresses. Text and keys have no business in a session. */
static inline uint64_t address_or_zero(uint64_t word)
{
	return word >> 55 || word < 4096 ? 0 : word & USER_ADDRESS_MASK;
}

enum sample_flag {
	SAMPLE_AT_SIGNAL = 1 << 0,  /* taken as a signal was delivered, and not by the clock */
	SAMPLE_CHAIN_FULL = 1 << 1, /* the kernel stopped following frames at its limit */
};

/* Three arrays of 64-bit words follow: the kernel's frames and the user's, each innermost first, as
 * the kernel found them by frame pointers; and the user's stack from `sp` on, in which whatever
 * cannot be an address is 0.
 */
struct stored_sample {
	int64_t at_ns;
	int32_t pid, tid;
	uint16_t kernel_frames, user_frames, stack_words, flags;
	uint64_t sp, fp, lr; /* of user space; 0 if unknown */
};

/* With its arrays. */
static inline size_t stored_sample_size(const struct stored_sample *sample)
{
	return sizeof(*sample) + sizeof(uint64_t) * ((size_t)sample->kernel_frames +
						     sample->user_frames + sample->stack_words);
}
