/* Where a function keeps its return address at one instruction, by its image's unwind tables. */
#pragma once

#include "daemon/worker/symbols/frame_table.h"

enum frame_kind {
	FRAME_UNKNOWN, /* no table covers the instruction */
	FRAME_SIMPLE,
	FRAME_COMPLEX, /* it takes registers that a sample lacks */
	FRAME_OUTERMOST,
	FRAME_SIGNAL, /* a handler returns here, and sp is at what the kernel saved */
};

/* A register that is not saved still holds the caller's value. */
struct saved_register {
	bool is_saved;
	int64_t offset; /* from the caller's stack pointer */
};

struct frame_rule {
	enum frame_kind kind;
	bool from_fp; /* the caller's stack pointer is `offset` above that, or else above sp */
	int64_t offset;
	struct saved_register fp, return_address;
	/* The frame pointer points at the caller's and the return address: a link of the chain. */
	bool has_record;
	bool is_of_go;	  /* `has_record` is then untrue of a few instructions at either end */
	bool is_injected; /* Go's runtime has made it look as if an interrupted function called it
			   */
};

/* Where the kernel saves the registers that a signal interrupts, from sp in a FRAME_SIGNAL. */
struct signal_frame {
	uint16_t pc, words[STACK_REGISTERS]; /* by DWARF's numbers; 0 if there is none */
};

struct signal_frame signal_frame_layout(bool has_link_register);

/* For the instruction at @offset of @file, in the function that starts at @entry. */
struct frame_rule frame_rule_at(const struct elf_file *file, uint64_t entry, uint64_t offset);

/* For a call in code without tables, by the @size bytes that it returns to: known if those only pop
 * the frame and return, as in the trampolines by which Python names its functions.
 */
struct frame_rule frame_rule_before(const uint8_t *code, size_t size, bool has_link_register);

/* Has the arm64 function at @entry, as far as its code shows, made its frame record by @offset? */
bool frame_has_set_fp(const struct elf_file *file, uint64_t entry, uint64_t offset);

/* What holds just after a call, on a machine with or without a link register. */
struct frame_rule frame_rule_at_entry(bool has_link_register);
