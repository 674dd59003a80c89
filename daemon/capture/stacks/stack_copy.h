/* One thread's registers and stack at one moment, or the reason why they could not be had. Counted
 * by reference, and never changed once it is shared.
 */
#pragma once

#include "daemon/capture/stacks/registers.h"

/* What all the copies in the daemon may hold together. */
#define STACKS_MAX_MEMORY (64 * MIB)

#define MISSING_32_BIT "it runs 32-bit code"

struct stack_part {
	uint64_t address;
	GByteArray *bytes;
};

struct stack_copy {
	struct thread_look look;
	const char *missing; /* static; or NULL */
	GArray *parts;	     /* of struct stack_part, from the stack pointer on */
	size_t size;	     /* of all parts */
};

/* It is `missing` from the start if @look is of a thread whose stack cannot be unwound. */
struct stack_copy *stack_copy_new(const struct thread_look *look);
struct stack_copy *stack_copy_new_missing(const struct thread_look *look, const char *why);
/* Both take NULL. */
struct stack_copy *stack_copy_ref(struct stack_copy *copy);
void stack_copy_free(struct stack_copy *copy);
DEFINE_AUTO(stack_copy)

/* Why no stack can be had with @look, or NULL. */
const char *look_obstacle(const struct thread_look *look);

/* Add what @copy lacks of the @size bytes that were at @address, up to the top of the stack. */
void stack_copy_add(struct stack_copy *copy, uint64_t address, const void *bytes, size_t size);
/* Returns how many of the @size bytes at @address it has. */
size_t stack_copy_read(const struct stack_copy *copy, uint64_t address, void *to, size_t size);

/* What is left of STACKS_MAX_MEMORY. */
size_t stack_copies_room(void);

/* A table of copies by their tid, which holds a reference to each. */
GHashTable *stack_table_new(void);
struct stack_copy *stack_table_find(GHashTable *table, int tid);
/* Takes over the reference to @copy. */
void stack_table_put(GHashTable *table, struct stack_copy *copy);
