#include "daemon/worker/decode/unwind/unwinder.h"

#include "common/session/samples.h"
#include "daemon/worker/symbols/frame_rules.h"

#define WORD sizeof(uint64_t)
#define MAX_FRAMES 512

/* What is known of one instruction. */
struct site {
	uint64_t offset;
	struct function *function;
	struct frame_rule rule;
};

struct image_sites {
	struct elf_file *file; /* or NULL */
	GHashTable *sites;     /* by offset */
};

struct unwinder {
	const struct raw_input *source;
	bool has_link_register;
	GHashTable *images; /* from struct image to its sites */
	struct site nowhere;
};

/* One frame's registers; 0 is unknown. */
struct frame_cursor {
	const struct stored_sample *sample;
	const uint64_t *stack;
	const uint64_t *link,
		*chain_end; /* the return addresses that the kernel found from fp on */
	uint64_t pc, sp, fp, lr;
	bool chain_is_lost, unchecked;
};

static void image_sites_free(void *data)
{
	struct image_sites *image = data;

	g_clear_pointer(&image->file, elf_file_free);
	g_hash_table_unref(image->sites);
	g_free(image);
}

struct unwinder *unwinder_new(const struct raw_input *source, bool has_link_register)
{
	struct unwinder *unwinder = g_new(struct unwinder, 1);

	*unwinder = (struct unwinder){
		source,
		has_link_register,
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
	found->sites = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	g_hash_table_insert(unwinder->images, image, found);
	return found;
}

static const struct site *site_in(struct unwinder *unwinder, struct image *image, uint64_t offset)
{
	struct image_sites *known = sites_of(unwinder, image);
	struct site *site = g_hash_table_lookup(known->sites, &offset);

	if (site)
		return site;
	site = g_new0(struct site, 1);
	site->offset = offset;
	site->function = images_function(unwinder->source->images, image, offset)->body;
	if (known->file)
		site->rule = frame_rule_at(known->file, site->function->offset, offset);
	g_hash_table_add(known->sites, site);
	return site;
}

static const struct site *find_site(struct unwinder *unwinder, const struct history_thread *thread,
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

static bool read_stack(const struct frame_cursor *cursor, uint64_t address, uint64_t *ret_word)
{
	uint64_t index = (address - cursor->sample->sp) / WORD;

	if (address % WORD || index >= cursor->sample->stack_words)
		return false;
	*ret_word = cursor->stack[index];
	return true;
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

/* On arm64 the kernel adds a link to the chain, which holds the interrupted link register. */
static bool leave_handler(struct frame_cursor *cursor, bool has_link_register)
{
	const struct signal_frame saved = signal_frame_layout(has_link_register);
	const uint64_t frame = cursor->sp;

	if (!read_stack(cursor, frame + saved.pc, &cursor->pc) ||
	    !read_stack(cursor, frame + saved.sp, &cursor->sp) ||
	    !read_stack(cursor, frame + saved.fp, &cursor->fp))
		return false;
	if (has_link_register) {
		read_stack(cursor, frame + saved.lr, &cursor->lr);
		cursor->link += cursor->link != cursor->chain_end;
	}
	return true;
}

static bool step(const struct unwinder *unwinder, struct frame_cursor *cursor,
		 const struct site *site)
{
	const struct frame_rule entry = frame_rule_at_entry(unwinder->has_link_register);

	if (site->rule.kind == FRAME_SIGNAL)
		return leave_handler(cursor, unwinder->has_link_register);
	if (site->rule.kind != FRAME_UNKNOWN)
		return site->rule.kind == FRAME_SIMPLE && follow_rule(cursor, &site->rule);
	cursor->unchecked = true;
	/* A crash outside all code is most likely a call through a bad pointer. */
	if (site == &unwinder->nowhere)
		return cursor->sample->flags & SAMPLE_AT_SIGNAL && follow_rule(cursor, &entry);
	return follow_link(cursor, NULL);
}

/* What calls these is the C library, which often has no frame pointers, and is of no interest. */
static bool starts_a_thread(const struct function *function)
{
	static const char *const names[] = { "main", "start_thread", "runtime.goexit", NULL };

	return function->symbol && g_strv_contains(names, function->symbol);
}

static const char *why_cut(const struct frame_cursor *cursor, const struct site *last,
			   unsigned frames)
{
	bool chain_ran_out =
		cursor->sample->flags & SAMPLE_CHAIN_FULL && cursor->link == cursor->chain_end;

	if (!last->function->image)
		return CUT_UNKNOWN_CODE;
	if (cursor->unchecked)
		return CUT_UNCHECKED;
	return frames >= MAX_FRAMES || chain_ran_out ? CUT_TOO_DEEP : CUT_NO_FRAME_POINTER;
}

/* A call may be its function's last instruction. No call leads to the return from a signal. */
static const struct site *find_caller(struct unwinder *unwinder, const struct frame_cursor *cursor,
				      const struct history_thread *thread)
{
	const uint64_t address = cursor->pc & USER_ADDRESS_MASK;
	const struct site *exact = find_site(unwinder, thread, cursor->sample->at_ns, address);

	return exact->rule.kind == FRAME_SIGNAL
		       ? exact
		       : find_site(unwinder, thread, cursor->sample->at_ns, address - 1);
}

static const char *unwind_user(struct unwinder *unwinder, struct frame_cursor *cursor,
			       const struct history_thread *thread, GArray *frames)
{
	const int64_t at_ns = cursor->sample->at_ns;
	const struct site *site = find_site(unwinder, thread, at_ns, cursor->pc), *caller;

	for (;; site = caller) {
		g_array_append_vals(frames, &(struct unwound_frame){ site->function, false }, 1);
		if (site->rule.kind == FRAME_OUTERMOST || starts_a_thread(site->function))
			return cursor->unchecked ? CUT_UNCHECKED : NULL;
		if (frames->len >= MAX_FRAMES || !step(unwinder, cursor, site))
			break;
		if (site->rule.kind == FRAME_SIGNAL) {
			caller = find_site(unwinder, thread, at_ns, cursor->pc);
			continue;
		}
		cursor->lr = 0;
		caller = find_caller(unwinder, cursor, thread);
		if (caller == &unwinder->nowhere)
			return cursor->unchecked ? CUT_UNCHECKED : CUT_UNKNOWN_CODE;
	}
	return why_cut(cursor, site, frames->len);
}

const char *unwind(struct unwinder *unwinder, const struct stored_sample *sample,
		   const struct history_thread *thread, GArray *frames)
{
	const uint64_t *kernel = (const uint64_t *)(sample + 1);
	const uint64_t *user = kernel + sample->kernel_frames, *stack = user + sample->user_frames;
	struct frame_cursor cursor = { sample, stack, .sp = sample->sp, .fp = sample->fp,
				       .lr = sample->lr };
	bool in_exec = false;

	g_array_set_size(frames, 0);
	for (unsigned i = 0; i < MIN(sample->kernel_frames, MAX_FRAMES); i++) {
		const struct site *site = find_site(unwinder, NULL, sample->at_ns, kernel[i] - !!i);

		g_array_append_vals(frames, &(struct unwound_frame){ site->function, true }, 1);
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
