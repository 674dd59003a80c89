#include "daemon/worker/gdb/launch.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "daemon/worker/gdb/symbol_file.h"

/* backtrail_gdb.py knows these too. No code can be at the address. */
#define SCRIPT "backtrail_gdb.py"
#define STACK_END_FILE "stack-end"
#define STACK_END_ADDRESS (UINT64_C(1) << 52)
#define STACK_END_SIZE 8

#define SIGNAL_STATUS 128

__asm__(".pushsection .rodata\n"
	"gdb_script: .incbin \"daemon/worker/gdb/" SCRIPT "\"\n"
	".byte 0\n"
	".popsection");
extern const char gdb_script[] __attribute__((visibility("hidden")));

static volatile sig_atomic_t gdb_pid;

/* An unwinder in Python cannot end a stack, but gdb ends it at its executable's entry point. */
static bool write_stack_end(const char *directory, GError **error)
{
	const struct named_code code = { STACK_END_ADDRESS, STACK_END_SIZE, "[no known caller]" };
	g_autoptr(GArray) functions = g_array_new(false, false, sizeof(code));
	g_autofree char *path = g_build_filename(directory, STACK_END_FILE, NULL);

	g_array_append_val(functions, code);
	return symbol_file_write(path,
				 (struct symbol_text){ code.address, code.size, code.address },
				 functions, error);
}

char *gdb_directory_make(GError **error)
{
	g_autofree char *directory = g_dir_make_tmp("backtrail-XXXXXX", error);
	g_autofree char *script = directory ? g_build_filename(directory, SCRIPT, NULL) : NULL;

	if (!directory)
		return NULL;
	if (g_file_set_contents_full(script, gdb_script, -1, G_FILE_SET_CONTENTS_NONE, 0600,
				     error) &&
	    write_stack_end(directory, error))
		return g_canonicalize_filename(directory, NULL);
	remove_tree(directory, NULL);
	return NULL;
}

static char *find_gdb(GError **error)
{
	const char *chosen = getenv("BACKTRAIL_GDB");
	char *path = chosen ? g_find_program_in_path(chosen)
			    : g_find_program_in_path("gdb-multiarch") ?: g_find_program_in_path("gdb");

	if (!path && chosen)
		set_error(error, 0, "BACKTRAIL_GDB names '%s', which is no program", chosen);
	else if (!path)
		set_error(error, 0, "gdb is not installed; Debian's package is gdb-multiarch");
	return path;
}

static char *shell_command(char *const *words)
{
	GString *command = g_string_new("exec");

	for (; *words; words++) {
		g_autofree char *quoted = g_shell_quote(*words);

		g_string_append_printf(command, " %s", quoted);
	}
	return g_string_free(command, false);
}

static void pass_on(int number)
{
	kill(gdb_pid, number);
}

/* The terminal's signals reach gdb by themselves. We outlast it, to clear up. */
static int wait_for_gdb(GPid pid, GError **error)
{
	int status;

	gdb_pid = pid;
	signal(SIGINT, SIG_IGN);
	signal(SIGQUIT, SIG_IGN);
	signal(SIGTERM, pass_on);
	signal(SIGHUP, pass_on);
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0) {
		set_error_errno(error, "cannot wait for gdb");
		return -1;
	}
	return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_STATUS + WTERMSIG(status);
}

int gdb_launch(const char *directory, char *const *server, char *const *arguments, GError **error)
{
	g_autofree char *gdb = find_gdb(error), *command = shell_command(server);
	g_autofree char *script = g_build_filename(directory, SCRIPT, NULL);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_auto(GStrv) environment = g_get_environ(), argv = NULL;
	GPid pid;

	if (!gdb)
		return -1;
	environment = g_environ_setenv(environment, "BACKTRAIL_GDB_SERVER", command, true);
	environment = g_environ_setenv(environment, "BACKTRAIL_GDB_DIRECTORY", directory, true);
	g_strv_builder_add_many(builder, gdb, "-quiet", "-x", script, NULL);
	g_strv_builder_addv(builder, (const char **)arguments);
	argv = g_strv_builder_end(builder);
	if (!g_spawn_async(NULL, argv, environment,
			   G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CHILD_INHERITS_STDIN |
				   G_SPAWN_LEAVE_DESCRIPTORS_OPEN,
			   NULL, NULL, &pid, error))
		return -1;
	return wait_for_gdb(pid, error);
}
