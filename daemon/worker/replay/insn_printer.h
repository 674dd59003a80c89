/* Printing a thread's instructions and gaps, as text or as one JSON array. */
#pragma once

#include "daemon/worker/replay/thread_history.h"

struct insn_printer;

struct insn_printer *insn_printer_new(bool json, GError **error);
void insn_printer_free(struct insn_printer *printer);
DEFINE_AUTO(insn_printer)

void insn_print_thread(struct insn_printer *printer, const struct session_thread *thread);
/* Instructions [@from, @until) of @range, counted from its start. */
void insn_print_range(struct insn_printer *printer, const struct replay_range *range, uint32_t from,
		      uint32_t until);
void insn_print_fault(struct insn_printer *printer, const struct replay_fault *fault);
/* In text, the gaps between two instructions take one line for each reason. @gap's texts must last
 * until the next instruction, thread or the end.
 */
void insn_print_gap(struct insn_printer *printer, const struct gap *gap);
void insn_print_end(struct insn_printer *printer);
