/* Calls that last through a wrap.
 *
 * The segment before the gap ends as any other does, but its open frames are held. When the segment
 * after it has ended too, its revealed callers are known. Those that continue held frames get no
 * rows: the held rows get new endings, and the calls beneath are grafted to them. The two are then
 * one segment, which may be held again. Nothing is done for each call, and no chunk is packed
 * twice.
 */
#pragma once

#include "daemon/worker/decode/join/traced_thread.h"

/* Note the open frames of a segment that a wrap is about to end. NULL if they cannot go on. */
struct held_segment *wrap_hold(const struct traced_thread *thread);
/* The frames have been popped. End the segment, and make @held the thread's. */
void wrap_keep(struct traced_thread *thread, struct held_segment *held);
/* Forget the thread's held segment, if it has one. */
void wrap_release(struct traced_thread *thread);

/* The rest is for a thread that has a held segment. */

/* Push the first frame after the gap. */
void wrap_resume(struct traced_thread *thread, struct function *function, uint32_t flags);
/* The root has been popped, and its caller is about to be revealed. */
void wrap_note_return(struct traced_thread *thread);
/* The frames have been popped with @flags. If any continue held ones, end the segment as a part of
 * the held one, and take @next, which is NULL or from wrap_hold(). Otherwise change nothing.
 */
bool wrap_bridge(struct traced_thread *thread, uint32_t flags, struct held_segment *next);
