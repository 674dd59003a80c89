/* A thread's frames as the machine had them, from the session's calls.
 *
 * Calls keep no addresses. A return address is that after the call instruction, if the entry was
 * seen; else where the return went; else what the stack at the trigger says. A function that left
 * by a tail call has no frame, and a PLT entry has one though it is no call.
 */
#pragma once

#include "common/session/recorded_stack.h"
#include "daemon/worker/gdb/track.h"

/* A frame keeps its key for as long as it lives, and no other frame of the thread has it. It is
 * below FRAME_KEYS.
 */
#define FRAME_KEYS (UINT64_C(1) << 40)
/* No frame has this key, nor the next. */
#define NO_FRAME_KEY (UINT64_C(1) << 37)

struct keyed_frame {
	uint64_t key, pc;
};

struct callers;

/* @track or @stack may be NULL. Both must outlast the result. */
struct callers *callers_new(struct spot_track *track, const struct recorded_stack *stack);
void callers_free(struct callers *callers);

/* The key of the innermost frame at @spot; with NULL, of the recorded stack. */
uint64_t callers_innermost(struct callers *callers, const struct spot *spot);
/* Returns false unless the caller of frame @key is known, with the place where it goes on. */
bool callers_next(struct callers *callers, uint64_t key, struct keyed_frame *ret_caller);

/* Any one instruction that frame @key ran itself. */
bool callers_code(struct callers *callers, uint64_t key, struct spot *ret_spot);
/* The address of the function of frame @key, and the place at which the frame began there, or -1
 * if that was not seen. Returns false if the address is not known.
 */
bool callers_entry(struct callers *callers, uint64_t key, uint64_t *ret_address,
		   int64_t *ret_place);
