/* Places that a thread may come back to other than by a return: setjmp's, and those of coroutines.
 */
#pragma once

#include "daemon/worker/decode/join/traced_thread.h"

/* The top frame is about to call setjmp, which returns to @address. */
void nonlocal_note_setjmp(struct traced_thread *thread, uint64_t address);
/* The depth of the innermost live frame whose setjmp returns to @address, or 0. */
uint32_t nonlocal_find_setjmp(const struct traced_thread *thread, uint64_t address);

/* The thread leaves its stack for another, on which it goes on at @place. Ends the segment, and
 * returns true if that stack was seen before and has been pushed again. Coroutines that wait at one
 * address cannot be told apart, so they get back only the innermost frames that they share. Once
 * one turns up that was not seen to leave, others may wait anywhere, and only one frame is certain.
 */
bool nonlocal_switch(struct traced_thread *thread, const struct flow_event *place);

void nonlocal_forget(struct traced_thread *thread);
