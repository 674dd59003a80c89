#include "daemon/worker/model/images.h"

#include <errno.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/store/content.h"
#include "common/store/session_schema.h"
#include "daemon/worker/model/image_search.h"
#include "daemon/worker/symbols/elf_file.h"

/* By the trace's exception type; NULL stands for the first. */
static const char *const exception_names[] = {
	"[exception]",
	[1] = "[debug halt]",
	[EXCEPTION_CALL] = "[syscall]",
	[3] = "[trap]",
	[4] = "[system error]",
	[6] = "[breakpoint]",
	[7] = "[watchpoint]",
	[10] = "[alignment fault]",
	[11] = "[instruction fault]",
	[12] = "[data fault]",
	[14] = "[irq]",
	[15] = "[fiq]",
};

struct images {
	struct function exceptions[G_N_ELEMENTS(exception_names)];
	struct function tail_loop;
	struct function *syscalls[MAX_SYSCALLS];
	char *directory;
	struct decode_options options;
	struct hang_guard guard; /* or all zeros */
	GPtrArray *all;
	GHashTable *by_id;
	GStringChunk *strings;
	struct image nowhere; /* holds the functions at unmapped addresses */
	GMutex error_lock;
	GError *error;
};

static void image_init(struct image *image)
{
	g_mutex_init(&image->lock);
	image->functions = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	image->inlined = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
	image->unnamed.body = &image->unnamed;
}

static void image_clear(struct image *image)
{
	g_hash_table_unref(image->functions);
	g_hash_table_unref(image->inlined);
	g_clear_pointer(&image->public.symbols, symbols_free);
	g_clear_pointer(&image->mapped, g_mapped_file_unref);
	g_mutex_clear(&image->lock);
	g_free((char *)image->public.file);
	g_free(image->content);
	g_free(image->problem);
}

static void image_free(void *image)
{
	image_clear(image);
	g_free(image);
}

static const char *keep_text(struct images *images, sqlite3_stmt *row, int column)
{
	const char *text = sql_text(row, column, NULL);

	return text ? g_string_chunk_insert_const(images->strings, text) : NULL;
}

/* Names in the raw file become paths, so only true content names pass. */
static const char *content_or_null(const char *name)
{
	return name && content_name_is_valid(name) ? name : NULL;
}

static struct image *image_new(struct images *images, int64_t id)
{
	struct image *image = g_new0(struct image, 1);

	image_init(image);
	image->unnamed.image = image;
	image->public.id = id;
	g_ptr_array_add(images->all, image);
	g_hash_table_insert(images->by_id, &image->public.id, image);
	return image;
}

static void add_image(struct images *images, sqlite3_stmt *row)
{
	struct image *image = image_new(images, sql_int64(row, 0, 0));

	image->public.kind = keep_text(images, row, 1) ?: "file";
	image->public.path = keep_text(images, row, 2) ?: "";
	image->public.build_id = keep_text(images, row, 3);
	image->content = g_strdup(content_or_null(sql_text(row, 4, NULL)));
	image->why_absent = keep_text(images, row, 5);
	image->late = sql_int(row, 6, 0);
	image->symbol_list = content_or_null(keep_text(images, row, 7));
	image->symbol_format = keep_text(images, row, 8) ?: "";
	image->address = (uint64_t)sql_int64(row, 9, 0);
}

static void take_identity(struct image *image, const struct image *model)
{
	image->public.kind = model->public.kind;
	image->public.path = model->public.path;
	image->public.build_id = model->public.build_id;
	g_free(image->content);
	image->content = g_strdup(model->content);
	image->why_absent = model->why_absent;
	image->stamp = model->stamp;
}

static void add_presumed_copies(struct images *images, const GArray *copies)
{
	for (unsigned i = 0; i < copies->len; i++) {
		const struct presumed_copy *copy = &g_array_index(copies, struct presumed_copy, i);
		struct image *image = image_new(images, copy->image);

		take_identity(image, images_find(images, copy->file_image));
		image->memory = images_find(images, copy->memory_image);
	}
}

/* Most sessions have no such table. */
static void read_stamps(struct images *images, sqlite3 *raw)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(raw, NULL, "SELECT image, inode, size, modified_ns FROM file_stamps", "");

	while (query && sql_next(query)) {
		struct image *image = images_find(images, sql_int64(query, 0, 0));

		if (image)
			image->stamp = (struct file_stamp){ (uint64_t)sql_int64(query, 1, 0),
							    (uint64_t)sql_int64(query, 2, 0),
							    sql_int64(query, 3, 0) };
	}
}

/* An earlier decode only offers files, so one that cannot be read is no failure. */
static void read_earlier_finds(struct images *images, const char *path)
{
	g_autoptr(sqlite3) db = sql_open(path, &session_format, NULL);
	g_autoptr(sqlite3_stmt) query = NULL;

	if (db)
		query = sql_query(db, NULL, "SELECT id, content, debug_file, state FROM images",
				  "");
	while (query && sql_next(query)) {
		struct image *image = images_find(images, sql_int64(query, 0, 0));

		if (!image)
			continue;
		image->earlier_content = content_or_null(keep_text(images, query, 1));
		image->earlier_debug_file = keep_text(images, query, 2);
		image->was_in_place = image->stamp.size && !image->earlier_content &&
				      strcmp(sql_text(query, 3, ""), "ok") == 0;
		if (!images->options.pool && strcmp(sql_text(query, 3, ""), "mismatch") == 0)
			image->rejected = true;
		if (!images->options.pool && image->memory)
			image->rejected = strcmp(sql_text(query, 3, ""), "ok") != 0;
	}
}

/* To replay a session without a file that it was decoded with would give other instructions. */
static bool check_still_in_place(const struct images *images, GError **error)
{
	for (unsigned i = 0; i < images->all->len; i++) {
		const struct image *image = images->all->pdata[i];

		if (image->was_in_place && !image_find_in_place(image))
			return fail(
				error,
				"the session has no copy of %s (%s), and the file cannot be read there now; `backtrail decode` goes on without it, or takes it from --symfs DIR",
				image->public.path, image->why_absent ?: "no reason given");
	}
	return true;
}

struct images *images_load(sqlite3 *raw, const struct history *history, const char *directory,
			   const struct decode_options *options, GError **error)
{
	g_autoptr(sqlite3_stmt) query =
		sql_query(raw, error,
			  "SELECT id, kind, path, build_id, content, missing, late, symbols,"
			  " symbols_format, address FROM images ORDER BY id",
			  "");
	struct images *images;

	if (!query)
		return NULL;
	images = g_new0(struct images, 1);
	images->directory = g_strdup(directory);
	images->options = *options;
	images->all = g_ptr_array_new_with_free_func(image_free);
	images->by_id = g_hash_table_new(g_int64_hash, g_int64_equal);
	images->strings = g_string_chunk_new(4 * KIB);
	image_init(&images->nowhere);
	while (sql_next(query))
		add_image(images, query);
	if (!sql_done(query, error)) {
		images_free(images);
		return NULL;
	}
	read_stamps(images, raw);
	if (history)
		add_presumed_copies(images, history_presumed_copies(history));
	if (options->previous_db)
		read_earlier_finds(images, options->previous_db);
	if (options->previous_db && !options->pool && !check_still_in_place(images, error))
		g_clear_pointer(&images, images_free);
	return images;
}

void images_free(struct images *images)
{
	for (size_t i = 0; i < MAX_SYSCALLS; i++) {
		if (images->syscalls[i])
			free(images->syscalls[i]->syscall);
		g_free(images->syscalls[i]);
	}
	image_clear(&images->nowhere);
	g_hash_table_unref(images->by_id);
	g_ptr_array_unref(images->all);
	g_string_chunk_free(images->strings);
	g_clear_error(&images->error);
	g_free(images->directory);
	g_free(images);
}

bool images_check(struct images *images, GError **error)
{
	if (!images->error)
		return true;
	g_propagate_error(error, g_steal_pointer(&images->error));
	return false;
}

const GPtrArray *images_all(const struct images *images)
{
	return images->all;
}

struct image *images_find(const struct images *images, int64_t id)
{
	return g_hash_table_lookup(images->by_id, &id);
}

static struct symbols *load_symbols(const struct images *images, const struct image *image)
{
	g_autofree char *carried = g_strconcat(image->public.file, CONTENT_DEBUG_SUFFIX, NULL);
	const struct debug_search search = {
		.image_path = image->public.path,
		.known_file = image->content && g_file_test(carried, G_FILE_TEST_EXISTS)
				      ? carried
				      : image->earlier_debug_file,
		.symfs = images->options.symfs,
		.cache = images->options.debug_cache,
		.debuginfod = images->options.debuginfod,
	};

	if (image->symbol_list) {
		g_autofree char *list =
			g_build_filename(images->directory, image->symbol_list, NULL);

		return symbols_from_list(list, image->symbol_format, image->address,
					 image->public.size);
	}
	return symbols_from_elf(image->public.file, &search);
}

static GMappedFile *map_file(const char *path, GError **error)
{
	return strcmp(path, LENT_FILE) == 0 ? g_mapped_file_new_from_fd(STDIN_FILENO, false, error)
					    : g_mapped_file_new(path, false, error);
}

/* Takes over @file. */
static void map_image(const struct images *images, struct image *image, char *file)
{
	g_autoptr(GError) error = NULL;

	image->public.file = file;
	image->mapped = map_file(file, &error);
	if (!image->mapped) {
		image->state = IMAGE_MISSING;
		image->problem = g_strdup_printf("%s%s cannot be read: %s",
						 image->content ? "the store's copy of " : "",
						 image->public.path, error->message);
		return;
	}
	image->public.bytes = (const uint8_t *)g_mapped_file_get_contents(image->mapped);
	image->public.size = g_mapped_file_get_length(image->mapped);
	errno = 0;
	image->public.symbols = load_symbols(images, image);
	/* To elfutils' callers, a shortage looks like a file without symbols. */
	if (errno == ENOMEM || errno == EMFILE || errno == ENFILE)
		image->problem = g_strdup_printf(
			"the symbols of %s could not be read: %s; `backtrail decode` tries again",
			image->public.path, g_strerror(errno));
	else
		image->problem = image_shortfall_advice(image);
	image->state = IMAGE_OK;
}

/* A replay follows the decode. A copy is taken from --symfs, and then kept. */
static const char *place_to_read(const struct images *images, const struct image *image)
{
	const struct decode_options *options = &images->options;

	if (image->earlier_content ||
	    (options->previous_db && !options->pool && !image->was_in_place))
		return NULL;
	return options->symfs && image_is_in_symfs(image, options) ? NULL
								   : image_find_in_place(image);
}

static void open_image(struct images *images, struct image *image)
{
	g_autoptr(GError) error = NULL;
	const char *place;

	if (image->rejected && image->memory) {
		take_identity(image, image->memory);
		image->earlier_content = NULL;
	} else if (image->rejected) {
		image->state = IMAGE_MISMATCH;
		image->problem = image_mismatch_advice(image);
		g_clear_pointer(&image->content, g_free);
		return;
	}
	if (!image->content && image->symbol_list && !image->why_absent) {
		g_autofree char *list =
			g_build_filename(images->directory, image->symbol_list, NULL);

		image->public.symbols = symbols_from_list(list, image->symbol_format,
							  image->address, -image->address);
		image->state = IMAGE_OK;
		return;
	}
	if (!image->content && (place = place_to_read(images, image))) {
		map_image(images, image, g_strdup(place));
		return;
	}
	if (!image->content && !image_search(image, images->directory, &images->options, &error)) {
		HOLD(&images->error_lock);

		if (!images->error)
			images->error = g_steal_pointer(&error);
		image->state = IMAGE_MISSING;
	}
	if (image->content)
		map_image(images, image, g_build_filename(images->directory, image->content, NULL));
}

void images_set_guard(struct images *images, struct hang_guard guard)
{
	images->guard = guard;
}

void images_open(struct images *images, struct image *image)
{
	HOLD(&image->lock);

	if (image->state == IMAGE_UNUSED) {
		const struct piece *piece = images->guard.pause ? images->guard.pause() : NULL;

		open_image(images, image);
		image->unproven |= image->memory && !image->rejected;
		if (piece)
			images->guard.resume(piece);
	}
}

static enum function_role role_in_go(const char *name)
{
	static const struct {
		const char *name;
		enum function_role role;
	} roles[] = {
		{ "runtime.mcall", ROLE_GO_LEAVE },
		{ "runtime.goschedImpl", ROLE_GO_YIELD },
		{ "runtime.preemptPark", ROLE_GO_YIELD },
		{ "runtime.gogo", ROLE_GO_RESUME },
		{ "gogo", ROLE_GO_RESUME },
		{ "runtime.asyncPreempt", ROLE_GO_INJECTED },
		{ "runtime.sigpanic", ROLE_GO_INJECTED },
		{ "runtime.sigpanic0", ROLE_GO_INJECTED },
		{ "runtime.goexit", ROLE_GO_END },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(roles); i++)
		if (g_strcmp0(name, roles[i].name) == 0)
			return roles[i].role;
	return ROLE_PLAIN;
}

static enum function_role role_of(const struct symbol *symbol)
{
	static const char *const setjmps[] = { "setjmp", "sigsetjmp", "getcontext", NULL };
	static const char *const switches[] = { "swapcontext", "setcontext", "jump_fcontext",
						NULL };
	const char *name = symbol->name ? symbol->name + strspn(symbol->name, "_") : "";

	if (symbol->kind != SYMBOL_FUNCTION)
		return symbol->kind == SYMBOL_STUB ? ROLE_STUB : ROLE_LAZY_STUB;
	if (g_strv_contains(setjmps, name))
		return ROLE_SETJMP;
	return g_strv_contains(switches, name) ? ROLE_SWITCH : ROLE_PLAIN;
}

/* Unwinders, and the assembly of Go's runtime, return to any address. */
static bool returns_to_callers(const char *name)
{
	return !name || (!strstr(name, "nwind") && !g_str_has_prefix(name, "runtime."));
}

struct function *images_function(struct images *images, struct image *image, uint64_t offset)
{
	struct image *owner = image ?: &images->nowhere;
	struct symbol symbol = { .entry = offset };
	bool bounded =
		owner->public.symbols && symbols_find(owner->public.symbols, offset, &symbol);
	struct function *function;
	HOLD(&owner->lock);

	function = g_hash_table_lookup(owner->functions, bounded ? &symbol.entry : &offset);
	if (function)
		return function;
	function = g_new0(struct function, 1);
	function->image = image;
	function->offset = bounded ? symbol.entry : offset;
	function->body = bounded ? function : &owner->unnamed;
	if (bounded) {
		function->symbol = symbol.name;
		function->role = role_of(&symbol);
		if (function->role == ROLE_PLAIN && function_is_of_go(function))
			function->role = role_in_go(symbol.name);
		function->returns_to_callers =
			function->role == ROLE_PLAIN && returns_to_callers(symbol.name);
	}
	g_hash_table_insert(owner->functions, &function->offset, function);
	return function;
}

struct function *images_inlined_function(struct image *image, const char *symbol)
{
	const char *name = symbol ?: "[inlined]";
	struct function *function;
	HOLD(&image->lock);

	function = g_hash_table_lookup(image->inlined, name);
	if (!function) {
		function = g_new(struct function, 1);
		*function = (struct function){ image, .symbol = name, .body = function,
					       .role = ROLE_INLINED };
		g_hash_table_insert(image->inlined, (char *)name, function);
	}
	return function;
}

static struct function *syscall_function(struct images *images, unsigned number)
{
	struct function *function = images->syscalls[number];

	if (!function) {
		function = images->syscalls[number] = g_new0(struct function, 1);
		function->symbol = exception_names[EXCEPTION_CALL];
		function->syscall =
			seccomp_syscall_resolve_num_arch(SCMP_ARCH_AARCH64, (int)number);
		function->body = function;
	}
	return function;
}

struct function *images_exception(struct images *images, unsigned type, char profile)
{
	bool named =
		profile != 'M' && type < G_N_ELEMENTS(exception_names) && exception_names[type];
	struct function *function = &images->exceptions[named ? type : 0];

	if (type - EXCEPTION_OF_SYSCALL(0) < MAX_SYSCALLS)
		return syscall_function(images, type - EXCEPTION_OF_SYSCALL(0));
	function->symbol = exception_names[named ? type : 0];
	function->body = function;
	return function;
}

struct function *images_tail_loop(struct images *images)
{
	images->tail_loop.symbol = "[tail calls]";
	images->tail_loop.body = &images->tail_loop;
	return &images->tail_loop;
}

char *function_name(const struct function *function)
{
	const struct image *image = function->image;
	g_autofree char *file = image ? g_path_get_basename(image->public.path) : NULL;

	if (function->symbol)
		return symbol_demangle(function->symbol);
	if (image && function == &image->unnamed)
		return g_strconcat(file, "+?", NULL);
	if (image)
		return g_strdup_printf("%s+0x%" PRIx64, file, function->offset);
	if (function->body == function)
		return g_strdup("[unknown]");
	return g_strdup_printf("0x%" PRIx64, function->offset);
}
