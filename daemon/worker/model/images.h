/* The session's images and the functions in them. Images are found and read on first use, and
 * shared by all decoding threads.
 */
#pragma once

#include "common/base/file_stamp.h"
#include "common/base/sql.h"
#include "common/history/excerpt.h"
#include "daemon/worker/model/decode_options.h"
#include "daemon/worker/model/range.h"

/* The trace's type of exception for a system call. One whose number is known has a type of ours. */
#define EXCEPTION_CALL 2
#define MAX_SYSCALLS 1024
#define EXCEPTION_OF_SYSCALL(number) (0x8000 + (unsigned)(number))

enum image_state { IMAGE_UNUSED, IMAGE_OK, IMAGE_MISSING, IMAGE_MISMATCH };

/* What the stack has to know about a function. */
enum function_role {
	ROLE_PLAIN,
	ROLE_STUB,
	ROLE_LAZY_STUB,
	ROLE_SETJMP,
	ROLE_SWITCH,	  /* it leaves one stack for another */
	ROLE_GO_LEAVE,	  /* it leaves a goroutine for the scheduler's stack */
	ROLE_GO_YIELD,	  /* it lets other threads have the goroutine that was left */
	ROLE_GO_RESUME,	  /* it jumps into a goroutine */
	ROLE_GO_INJECTED, /* a signal's handler makes the interrupted code call it */
	ROLE_GO_END,	  /* a goroutine's first function returns into it, with no call */
	ROLE_INLINED,	  /* it has no place of its own */
	ROLE_MARKER,	  /* no function, but a remark that stands among the frames of a stack */
};

struct function {
	struct image *image; /* NULL for an address that nothing maps, and for an exception */
	uint64_t offset;     /* in the image, or the address */
	const char *symbol;
	char *syscall; /* which one a "[syscall]" is, or NULL */
	/* Itself if its bounds are known. Otherwise it is only an address at which a call arrived,
	 * and this is the one function that stands for all such code in the image.
	 */
	struct function *body;
	enum function_role role;
	bool returns_to_callers; /* only, so a return to another place shows damage */

	/* The rest belongs to the thread that joins slices. The id is given at the first call. */
	uint32_t id;
	bool is_in_tail_loop;
	uint64_t calls, tail_calls, self_instructions, total_instructions;
	int64_t self_ns, total_ns;
};

struct image {
	struct replay_image public;
	char *content, *problem;
	const char *why_absent, *symbol_list, *symbol_format;
	const char *earlier_content, *earlier_debug_file; /* what the decode before this found */
	uint64_t address;
	struct file_stamp stamp; /* of a file that may be read in place; else all zeros */
	enum image_state state;
	bool late;
	bool rejected;	   /* an earlier attempt found that it does not match the trace */
	bool was_in_place; /* the decode before this read it there */
	bool unproven;	   /* a file that was found later, with no build id to check it by */
	/* Of a presumed copy of a file: the memory that it is, unless the trace bears the copy out.
	 */
	const struct image *memory;
	int periods, mismatched_periods; /* between two sync points; counted atomically */

	GMutex lock;
	GMappedFile *mapped;
	GHashTable *functions; /* by offset */
	GHashTable *inlined;   /* the same, by name */
	struct function unnamed;
};

/* The page where the kernel runs what a uprobe displaced. Nobody can read it. */
static inline bool image_is_probe_page(const struct image *image)
{
	return image && g_strcmp0(image->public.path, "[uprobes]") == 0;
}

static inline bool image_is_withheld(const struct image *image)
{
	return g_strcmp0(image->public.path, EXCERPT_PARENT_PATH) == 0;
}

static inline bool function_is_of_go(const struct function *function)
{
	return function->image && symbols_are_of_go(function->image->public.symbols);
}

struct images;

/* @directory holds the images that the session has. @history may be NULL. */
struct images *images_load(sqlite3 *raw, const struct history *history, const char *directory,
			   const struct decode_options *options, GError **error);
void images_free(struct images *images);

struct piece;

/* Called around the reading of an image, which may rightly take long. */
struct hang_guard {
	const struct piece *(*pause)(void);
	void (*resume)(const struct piece *paused);
};

void images_set_guard(struct images *images, struct hang_guard guard);

/* The first failure to keep an image that was found, if there was any. */
bool images_check(struct images *images, GError **error);

/* Every image, by id. */
const GPtrArray *images_all(const struct images *images);
/* NULL if there is no such image. It is not read. */
struct image *images_find(const struct images *images, int64_t id);
/* Read @image if that has not been tried. It has bytes if its state is then IMAGE_OK, except
 * that the kernel of a sampled session has only symbols.
 */
void images_open(struct images *images, struct image *image);

/* The function that a call to @offset enters. With a NULL @image, @offset is an address. */
struct function *images_function(struct images *images, struct image *image, uint64_t offset);

/* What stands for all the inlined copies of @symbol, which may be NULL, in @image. */
struct function *images_inlined_function(struct image *image, const char *symbol);

/* What stands for an exception of the trace's @type on a CPU of @profile, such as "[syscall]". */
struct function *images_exception(struct images *images, unsigned type, char profile);

/* What stands for the unseen call that began a loop of tail calls. */
struct function *images_tail_loop(struct images *images);

char *function_name(const struct function *function);
