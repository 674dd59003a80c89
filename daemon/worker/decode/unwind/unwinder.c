#include "daemon/worker/decode/unwind/unwinder.h"

#include <stdlib.h>
#include <string.h>

#include "common/session/samples.h"
#include "daemon/worker/symbols/frame_rules.h"

#define WORD sizeof(uint64_t)
#define MAX_FRAMES 512
#define MAX_WHOLE_FRAMES 4096

/* What is known of one instruction. */
struct site {
	uint64_t offset;
	struct function *function;
	struct frame_rule rule;
	const struct elf_file *file; /* or NULL */
	Dwarf_Frame *table;	     /* or NULL; looked up for the first whole stack */
	bool was_looked_up;
};

struct image_sites {
	struct elf_file *file; /* or NULL */
	GHashTable *sites;     /* by offset */
};

struct unwinder {
	const struct raw_input *source;
	bool has_link_register;
	struct register_roles roles;
	GHashTable *images; /* from struct image to its sites */
	struct site nowhere;
};

/* One frame's registers; 0 is unknown. */
struct frame_cursor {
	int64_t at_ns;
	const struct stack_words *parts;
	size_t n_parts;
	/* Of a sample: the return addresses that the kernel found from fp on. */
	const uint64_t *link, *chain_end;
	struct register_file *others; /* of a whole stack: those that are not below; else NULL */
	uint64_t pc, sp, fp, lr;
	bool is_exact;		     /* the pc is no return address */
	bool is_at_signal, has_more; /* than the chain or the parts hold */
	bool chain_is_lost, unchecked, has_ended;
	bool is_guess;	  /* the last step was one of those that make it `unchecked` */
	bool lacked_word; /* in the last step */
};

static void site_free(void *data)
{
	g_autofree struct site *site = data;

	free(site->table);
}

static void image_sites_free(void *data)
{
	struct image_sites *image = data;

	g_hash_table_unref(image->sites);
	g_clear_pointer(&image->file, elf_file_free);
	g_free(image);
}

struct unwinder *unwinder_new(const struct raw_input *source, bool has_link_register)
{
	struct unwinder *unwinder = g_new(struct unwinder, 1);

	*unwinder = (struct unwinder){
		source,
		has_link_register,
		register_roles_of(has_link_register),
		g_hash_table_new_full(NULL, NULL, NULL, image_sites_free),
		{ .function = images_function(source->images, NULL, 0)->body },
	};
	return unwinder;
}

void unwinder_free(struct unwinder *unwinder)
{
	g_hash_table_unref(unwinder->images);
	g_free(unwinder);
}

static struct image_sites *sites_of(struct unwinder *unwinder, struct image *image)
{
	struct image_sites *found = g_hash_table_lookup(unwinder->images, image);

	if (found)
		return found;
	images_open(unwinder->source->images, image);
	found = g_new(struct image_sites, 1);
	found->file = image->public.bytes ? elf_file_open(image->public.file) : NULL;
	if (found->file && image->public.symbols)
		found->file->debug_file = symbols_debug_file(image->public.symbols);
	found->sites = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, site_free);
	g_hash_table_insert(unwinder->images, image, found);
	return found;
}

static struct site *site_in(struct unwinder *unwinder, struct image *image, uint64_t offset)
{
	struct image_sites *known = sites_of(unwinder, image);
	struct site *site = g_hash_table_lookup(known->sites, &offset);

	if (site)
		return site;
	site = g_new0(struct site, 1);
	site->offset = offset;
	site->file = known->file;
	site->function = images_function(unwinder->source->images, image, offset)->body;
	if (known->file)
		site->rule = frame_rule_at(known->file, site->function->offset, offset);
	else if (offset <
		 image->public.size) /* a caller is looked up by the last byte of its call */
		site->rule = frame_rule_before(image->public.bytes + offset + 1,
					       image->public.size - offset - 1,
					       unwinder->has_link_register);
	g_hash_table_add(known->sites, site);
	return site;
}

static struct site *find_site(struct unwinder *unwinder, const struct history_thread *thread,
			      int64_t at_ns, uint64_t address)
{
	struct image *image = NULL;
	struct history_code code;

	if (history_find_code(unwinder->source->history, thread, address, at_ns, at_ns, &code) ==
	    HISTORY_FOUND)
		image = images_find(unwinder->source->images, code.image);
	return image ? site_in(unwinder, image, code.file_offset + (address - code.start))
		     : &unwinder->nowhere;
}

static bool read_stack(struct frame_cursor *cursor, uint64_t address, uint64_t *ret_word)
{
	for (size_t i = 0; i < cursor->n_parts && address % WORD == 0; i++) {
		const uint64_t index = (address - cursor->parts[i].address) / WORD;

		if (index < cursor->parts[i].count) {
			*ret_word = cursor->parts[i].words[index];
			return true;
		}
	}
	cursor->lacked_word = true;
	return false;
}

/* @record_offset is where the frame record lies from the caller's stack pointer. */
static bool follow_link(struct frame_cursor *cursor, const int64_t *record_offset)
{
	if (cursor->chain_is_lost || cursor->link == cursor->chain_end)
		return false;
	cursor->pc = *cursor->link++;
	cursor->sp = cursor->fp && record_offset ? cursor->fp - (uint64_t)*record_offset : 0;
	if (!read_stack(cursor, cursor->fp, &cursor->fp))
		cursor->fp = 0;
	return true;
}

/* In an epilogue the tables may still name a slot that has been popped. */
static void restore_fp(struct frame_cursor *cursor, const struct frame_rule *rule,
		       uint64_t caller_sp)
{
	uint64_t slot = caller_sp + (uint64_t)rule->fp.offset, saved = 0;

	if (!rule->fp.is_saved || slot < cursor->sp)
		return;
	read_stack(cursor, slot, &saved);
	cursor->chain_is_lost |= !saved || saved != cursor->fp;
	cursor->fp = saved;
}

static bool follow_rule(struct frame_cursor *cursor, const struct frame_rule *rule)
{
	uint64_t base = rule->from_fp ? cursor->fp : cursor->sp;
	uint64_t caller_sp = base + (uint64_t)rule->offset;

	if (rule->is_of_go && rule->has_record && cursor->is_exact &&
	    cursor->fp != caller_sp + (uint64_t)rule->fp.offset) {
		struct frame_rule unlinked = *rule;

		unlinked.has_record = unlinked.fp.is_saved = false;
		return follow_rule(cursor, &unlinked);
	}
	if (rule->has_record && follow_link(cursor, &rule->fp.offset))
		return true;
	if (!base || caller_sp < cursor->sp)
		return false;
	if (!rule->return_address.is_saved)
		cursor->pc = cursor->lr;
	else if (!read_stack(cursor, caller_sp + (uint64_t)rule->return_address.offset,
			     &cursor->pc))
		return false;
	restore_fp(cursor, rule, caller_sp);
	cursor->sp = caller_sp;
	return cursor->pc;
}

static void load_registers(const struct unwinder *unwinder, struct frame_cursor *cursor,
			   const struct register_file *registers)
{
	cursor->pc = registers->pc;
	cursor->sp = registers->words[unwinder->roles.sp];
	cursor->fp = registers->words[unwinder->roles.fp];
	cursor->lr =
		unwinder->has_link_register ? registers->words[unwinder->roles.return_address] : 0;
	if (cursor->others)
		*cursor->others = *registers;
}

/* On arm64 the kernel adds a link to the chain, which holds the interrupted link register. */
static bool leave_handler(const struct unwinder *unwinder, struct frame_cursor *cursor)
{
	const struct signal_frame saved = signal_frame_layout(unwinder->has_link_register);
	struct register_file registers = { 0 };

	if (!read_stack(cursor, cursor->sp + saved.pc, &registers.pc))
		return false;
	for (size_t i = 0; i < STACK_REGISTERS && saved.words[i]; i++)
		read_stack(cursor, cursor->sp + saved.words[i], &registers.words[i]);
	load_registers(unwinder, cursor, &registers);
	if (unwinder->has_link_register && cursor->link != cursor->chain_end)
		cursor->link++;
	cursor->is_at_signal |= cursor->others != NULL;
	return true;
}

static bool read_for_table(void *cursor, uint64_t address, uint64_t *ret_word)
{
	return read_stack(cursor, address, ret_word);
}

/* After a step by a frame pointer, sp is known only from this function's own frame record. */
static bool follow_table(const struct unwinder *unwinder, struct frame_cursor *cursor,
			 const struct site *site)
{
	const struct register_roles roles = unwinder->roles;
	struct register_file registers = *cursor->others;
	enum table_outcome outcome;

	if (!cursor->sp && cursor->fp && site->rule.has_record && !site->rule.from_fp)
		cursor->sp =
			cursor->fp - (uint64_t)site->rule.fp.offset - (uint64_t)site->rule.offset;
	registers.pc = cursor->pc;
	registers.words[roles.sp] = cursor->sp;
	registers.words[roles.fp] = cursor->fp;
	registers.words[roles.return_address] = cursor->lr;
	outcome = frame_table_step(site->table, roles,
				   (struct stack_reader){ read_for_table, cursor }, &registers);
	cursor->has_ended = outcome == TABLE_OUTERMOST;
	if (outcome == TABLE_STEPPED)
		load_registers(unwinder, cursor, &registers);
	return outcome == TABLE_STEPPED;
}

/* As the kernel does for a sample. arm64 does not say where in a frame its record lies. */
static bool follow_record(const struct unwinder *unwinder, struct frame_cursor *cursor)
{
	const uint64_t record = cursor->fp;

	*cursor->others = (struct register_file){ 0 };
	if (record < cursor->sp || !read_stack(cursor, record + WORD, &cursor->pc) ||
	    !read_stack(cursor, record, &cursor->fp))
		return false;
	cursor->sp = unwinder->has_link_register ? 0 : record + 2 * WORD;
	cursor->fp = cursor->fp > record ? cursor->fp : 0;
	return cursor->pc;
}

/* arm64's vdso has no tables, and its functions that call nothing make no record. */
static bool is_in_bare_leaf(const struct unwinder *unwinder, const struct frame_cursor *cursor,
			    const struct site *site)
{
	return unwinder->has_link_register && cursor->lr && site->file && site->function->symbol &&
	       !frame_has_set_fp(site->file, site->function->offset, site->offset);
}

static bool step_whole(const struct unwinder *unwinder, struct frame_cursor *cursor,
		       struct site *site)
{
	const struct frame_rule entry = frame_rule_at_entry(unwinder->has_link_register);

	if (site->rule.is_of_go && cursor->sp)
		return follow_rule(cursor, &site->rule);
	if (!site->was_looked_up && site->file)
		site->table = frame_table_at(site->file, site->offset);
	site->was_looked_up = true;
	if (site->table)
		return follow_table(unwinder, cursor, site);
	if (!site->file && site->rule.kind == FRAME_SIMPLE)
		return follow_rule(cursor, &site->rule);
	if (site->function->role == ROLE_STUB && cursor->is_exact)
		return follow_rule(cursor, &entry);
	cursor->unchecked = cursor->is_guess = true;
	if (!is_in_bare_leaf(unwinder, cursor, site))
		return follow_record(unwinder, cursor);
	cursor->pc = cursor->lr;
	cursor->sp = 0;
	return true;
}

static bool step(const struct unwinder *unwinder, struct frame_cursor *cursor, struct site *site)
{
	const struct frame_rule entry = frame_rule_at_entry(unwinder->has_link_register);

	cursor->lacked_word = cursor->is_guess = false;
	if (site->rule.kind == FRAME_SIGNAL)
		return leave_handler(unwinder, cursor);
	if (cursor->others && site != &unwinder->nowhere)
		return step_whole(unwinder, cursor, site);
	if (site->rule.kind != FRAME_UNKNOWN)
		return site->rule.kind == FRAME_SIMPLE && follow_rule(cursor, &site->rule);
	cursor->unchecked = cursor->is_guess = true;
	/* A crash outside all code is most likely a call through a bad pointer. */
	if (site == &unwinder->nowhere)
		return cursor->is_at_signal && follow_rule(cursor, &entry);
	return follow_link(cursor, NULL);
}

/* What calls these is the C library, which often has no frame pointers, and is of no interest. */
static bool starts_a_thread(const struct function *function)
{
	static const char *const names[] = { "main", "start_thread", "runtime.goexit",
					     "runtime.mstart", NULL };

	return function->symbol && g_strv_contains(names, function->symbol);
}

/* Go's tables do not say that these change stacks. */
static bool leaves_its_stack(const struct function *function)
{
	static const char *const names[] = { "runtime.systemstack", "runtime.asmcgocall", NULL };

	return function->symbol && g_strv_contains(names, function->symbol);
}

/* The interrupted link register was pushed, in a frame of two words. */
static void leave_injected_call(struct frame_cursor *cursor)
{
	cursor->lr = 0;
	if (cursor->sp && read_stack(cursor, cursor->sp, &cursor->lr))
		cursor->sp += 2 * WORD;
	else
		cursor->sp = 0;
}

static unsigned max_frames(const struct frame_cursor *cursor)
{
	return cursor->others ? MAX_WHOLE_FRAMES : MAX_FRAMES;
}

static const char *why_cut(const struct frame_cursor *cursor, const struct site *last,
			   unsigned frames)
{
	const bool ran_out =
		cursor->others ? cursor->lacked_word : cursor->link == cursor->chain_end;

	if (!last->function->image)
		return CUT_UNKNOWN_CODE;
	if (cursor->unchecked)
		return CUT_UNCHECKED;
	if (cursor->has_ended)
		return NULL;
	if (frames >= max_frames(cursor) || (ran_out && cursor->has_more))
		return CUT_TOO_DEEP;
	if (!cursor->others)
		return CUT_NO_FRAME_POINTER;
	return ran_out ? CUT_UNREADABLE : CUT_NO_RETURN_ADDRESS;
}

/* A call may be its function's last instruction. No call leads to the return from a signal. */
static struct site *find_caller(struct unwinder *unwinder, const struct frame_cursor *cursor,
				const struct history_thread *thread)
{
	struct site *exact = find_site(unwinder, thread, cursor->at_ns, cursor->pc);

	return exact->rule.kind == FRAME_SIGNAL
		       ? exact
		       : find_site(unwinder, thread, cursor->at_ns, cursor->pc - 1);
}

static struct unwound_frame frame_at(const struct frame_cursor *cursor, const struct site *site)
{
	const bool is_signal = site->rule.kind == FRAME_SIGNAL;

	return (struct unwound_frame){ site->function,
				       false,
				       cursor->is_exact,
				       is_signal,
				       cursor->is_guess,
				       cursor->pc,
				       site->offset + !(cursor->is_exact || is_signal) };
}

static const char *unwind_user(struct unwinder *unwinder, struct frame_cursor *cursor,
			       const struct history_thread *thread, GArray *frames)
{
	struct site *site = find_site(unwinder, thread, cursor->at_ns, cursor->pc), *caller;

	for (cursor->is_exact = true;; site = caller) {
		const struct unwound_frame frame = frame_at(cursor, site);

		g_array_append_val(frames, frame);
		if (site->rule.kind == FRAME_OUTERMOST || starts_a_thread(site->function))
			return cursor->unchecked ? CUT_UNCHECKED : NULL;
		if (cursor->others && leaves_its_stack(site->function))
			return CUT_NO_RETURN_ADDRESS;
		if (frames->len >= max_frames(cursor) || !step(unwinder, cursor, site))
			break;
		cursor->is_exact = site->rule.kind == FRAME_SIGNAL || site->rule.is_injected;
		if (site->rule.is_injected && unwinder->has_link_register)
			leave_injected_call(cursor);
		if (cursor->is_exact) {
			caller = find_site(unwinder, thread, cursor->at_ns, cursor->pc);
			continue;
		}
		cursor->lr = 0;
		cursor->pc &= USER_ADDRESS_MASK;
		caller = find_caller(unwinder, cursor, thread);
		if (caller == &unwinder->nowhere)
			return cursor->unchecked ? CUT_UNCHECKED : CUT_UNKNOWN_CODE;
	}
	return why_cut(cursor, site, frames->len);
}

const char *unwind_whole(struct unwinder *unwinder, const struct whole_stack *stack,
			 const struct history_thread *thread, GArray *frames)
{
	struct register_file others;
	struct frame_cursor cursor = { stack->at_ns,
				       stack->parts,
				       stack->n_parts,
				       .others = &others,
				       .is_at_signal = stack->is_at_signal,
				       .has_more = stack->is_cut };

	g_array_set_size(frames, 0);
	load_registers(unwinder, &cursor, &stack->registers);
	return unwind_user(unwinder, &cursor, thread, frames);
}

const char *unwind(struct unwinder *unwinder, const struct stored_sample *sample,
		   const struct history_thread *thread, GArray *frames)
{
	const uint64_t *kernel = (const uint64_t *)(sample + 1);
	const uint64_t *user = kernel + sample->kernel_frames, *stack = user + sample->user_frames;
	const struct stack_words words = { sample->sp, stack, sample->stack_words };
	struct frame_cursor cursor = { sample->at_ns,
				       &words,
				       1,
				       .sp = sample->sp,
				       .fp = sample->fp,
				       .lr = sample->lr,
				       .is_at_signal = sample->flags & SAMPLE_AT_SIGNAL,
				       .has_more = sample->flags & SAMPLE_CHAIN_FULL };
	bool in_exec = false;

	g_array_set_size(frames, 0);
	for (unsigned i = 0; i < MIN(sample->kernel_frames, MAX_FRAMES); i++) {
		const struct site *site = find_site(unwinder, NULL, sample->at_ns, kernel[i] - !!i);

		g_array_append_vals(frames,
				    &(struct unwound_frame){ site->function, .kernel = true }, 1);
		in_exec |= g_strcmp0(site->function->symbol, "load_elf_binary") == 0;
	}
	/* The registers may be those of one program, and the mappings those of the next. */
	if (in_exec)
		return CUT_UNKNOWN_CODE;
	if (!sample->user_frames)
		return sample->flags & SAMPLE_CHAIN_FULL ? CUT_TOO_DEEP : NULL;
	cursor.pc = *user;
	cursor.link = user + 1;
	cursor.chain_end = stack;
	return unwind_user(unwinder, &cursor, thread, frames);
}
