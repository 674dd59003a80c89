#include "daemon/config/config.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "common/cli/fetch_request.h"
#include "daemon/config/values.h"

#define GIB ((uint64_t)1 << 30)
/* A prime, so that samples do not fall in step with periodic work. In a virtual machine one can
 * cost 40 us, and the whole should stay well under 1%.
 */
#define DEFAULT_FREQUENCY 97
#define MAX_FREQUENCY 20000

#define DEFAULT_RULES                                                                            \
	"- {name: crash, signal: [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS]}\n" \
	"- {name: application, application: true}\n"

static bool read_sink(const struct node *node, void *target, GError **error)
{
	static const char *const names[] = {
		[SINK_AUTO] = "auto", [SINK_TRBE] = "trbe", [SINK_ETR] = "etr", NULL
	};
	int sink;

	if (!read_choice(node, names, &sink, error))
		return false;
	*(enum sink_choice *)target = (enum sink_choice)sink;
	return true;
}

static bool read_mode(const struct node *node, void *target, GError **error)
{
	static const char *const names[] = {
		[MODE_AUTO] = "auto", [MODE_TRACE] = "trace", [MODE_SAMPLED] = "sampled", NULL
	};
	int mode;

	if (!read_choice(node, names, &mode, error))
		return false;
	*(enum capture_mode *)target = (enum capture_mode)mode;
	return true;
}

const char *const timestamp_rate_names[] = { [TIMESTAMPS_AUTO] = "auto",
					     [TIMESTAMPS_DENSE] = "dense",
					     [TIMESTAMPS_SPARSE] = "sparse",
					     [TIMESTAMPS_OFF] = "off",
					     NULL };

static bool read_timestamps(const struct node *node, void *target, GError **error)
{
	static const char *const off[] = { "false", "no", "none", NULL };
	int rate = TIMESTAMPS_OFF;

	if (!node_is_word(node, off) && !read_choice(node, timestamp_rate_names, &rate, error))
		return false;
	*(enum timestamp_rate *)target = (enum timestamp_rate)rate;
	return true;
}

static bool read_keep_awake(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);
	enum keep_awake *choice = target;
	bool always;

	if (!text)
		return false;
	if (g_ascii_strcasecmp(text, "auto") == 0)
		*choice = KEEP_AWAKE_AUTO;
	else if (read_bool(node, &always, NULL))
		*choice = always ? KEEP_AWAKE_ALWAYS : KEEP_AWAKE_NEVER;
	else
		return fail_at(node, error, "%s takes auto, true or false, not '%s'", node->key,
			       text);
	return true;
}

static bool read_frequency(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);
	guint64 hertz;
	char *unit;

	if (!text)
		return false;
	hertz = g_ascii_strtoull(text, &unit, 10);
	unit += strspn(unit, " ");
	if (hertz < 1 || hertz > MAX_FREQUENCY || (*unit && g_ascii_strcasecmp(unit, "Hz") != 0))
		return fail_at(node, error, "frequency takes 1 to %d samples a second, not '%s'",
			       MAX_FREQUENCY, text);
	*(unsigned *)target = (unsigned)hertz;
	return true;
}

static bool add_cpus(const struct node *node, void *target, GError **error)
{
	static const char *const all[] = { "all", NULL };
	struct capture_config *capture = target;
	const char *text = node_text(node, error);
	g_autoptr(GError) cause = NULL;

	if (!text)
		return false;
	if (node_is_word(node, all))
		capture->all_cpus = true;
	else if (!cpu_list_parse(text, &capture->cpus, &cause))
		return fail_at(node, error, "cpus: %s, nor 'all'", cause->message);
	return true;
}

static bool read_cpus(const struct node *node, void *target, GError **error)
{
	struct capture_config *capture = target;

	capture->all_cpus = false;
	CPU_ZERO(&capture->cpus);
	if (!read_list(node, add_cpus, capture, error))
		return false;
	return capture->all_cpus || CPU_COUNT(&capture->cpus) ||
	       fail_at(node, error, "cpus needs at least one CPU");
}

static bool read_capture_memory(const struct node *node, void *target, GError **error)
{
	struct capture_config *capture = target;

	capture->memory_is_set = true;
	return read_size_within(node, 64 * KIB, 1024 * GIB, &capture->memory, error);
}

static bool read_capture(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "mode", read_mode, offsetof(struct capture_config, mode) },
		{ "frequency", read_frequency, offsetof(struct capture_config, frequency) },
		{ "sink", read_sink, offsetof(struct capture_config, sink) },
		{ "cpus", read_cpus, 0 },
		{ "memory", read_capture_memory, 0 },
		{ "scope", read_scope, offsetof(struct capture_config, scope) },
		{ "spe", read_spe, offsetof(struct capture_config, spe) },
		{ "timestamps", read_timestamps, offsetof(struct capture_config, timestamps) },
		{ "kernel", read_bool, offsetof(struct capture_config, kernel) },
		{ "guests", read_bool, offsetof(struct capture_config, guests) },
		{ "keep_awake", read_keep_awake, offsetof(struct capture_config, keep_awake) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static bool read_disk_amount(const struct node *node, void *target, GError **error)
{
	struct disk_amount *amount = target;
	const char *text = node_text(node, error);
	char *end;

	if (!text)
		return false;
	*amount = (struct disk_amount){ 0 };
	if (!strchr(text, '%'))
		return read_size(node, &amount->bytes, error);
	amount->percent = g_ascii_strtod(text, &end);
	amount->bytes = amount->percent > 0 ? INT64_MAX : 0;
	if (end == text || strcmp(end + strspn(end, " "), "%") != 0 ||
	    !(amount->percent >= 0 && amount->percent <= 100))
		return fail_at(node, error, "%s takes a size, or from 0%% to 100%%, not '%s'",
			       node->key, text);
	return true;
}

static bool read_max_size(const struct node *node, void *target, GError **error)
{
	struct disk_amount *amount = target;

	if (node_is_none(node)) {
		*amount = (struct disk_amount){ .bytes = INT64_MAX };
		return true;
	}
	if (!read_disk_amount(node, amount, error))
		return false;
	return amount->bytes ||
	       fail_at(node, error, "a max_size of 0 would keep nothing; 'none' is no limit");
}

static bool read_max_age(const struct node *node, void *target, GError **error)
{
	*(int64_t *)target = TIME_MAX;
	return node_is_none(node) || read_duration(node, target, error);
}

static bool read_store(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "max_size", read_max_size, offsetof(struct store_config, max_size) },
		{ "keep_free", read_disk_amount, offsetof(struct store_config, keep_free) },
		{ "max_age", read_max_age, offsetof(struct store_config, max_age_ns) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static bool read_log_size(const struct node *node, void *target, GError **error)
{
	return read_size_within(node, KIB, 64 * GIB, target, error);
}

static bool read_history(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "max_age", read_duration, offsetof(struct history_config, max_age_ns) },
		{ "max_log_size", read_log_size, offsetof(struct history_config, max_log_size) },
		{ "image_quota", read_size, offsetof(struct history_config, image_quota) },
		{ "max_image_size", read_size, offsetof(struct history_config, max_image_size) },
		{ "max_jit_size", read_size, offsetof(struct history_config, max_jit_size) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static bool read_daily_bytes(const struct node *node, void *target, GError **error)
{
	*(uint64_t *)target = UINT64_MAX;
	if (!node_is_none(node) && !read_size(node, target, error))
		return false;
	return *(uint64_t *)target ||
	       fail_at(node, error,
		       "a daily_bytes of 0 would let no rule fire; 'none' is no limit");
}

static bool read_limits(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "overall", read_rate, offsetof(struct limits_config, overall) },
		{ "daily_bytes", read_daily_bytes, offsetof(struct limits_config, daily_bytes) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static bool read_worker_memory(const struct node *node, void *target, GError **error)
{
	return read_size_within(node, MIB, INT64_MAX, target, error);
}

static bool read_worker(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "user", read_text, offsetof(struct worker_config, user) },
		{ "memory", read_worker_memory, offsetof(struct worker_config, memory) },
		{ "cpu_time", read_duration, offsetof(struct worker_config, cpu_time_ns) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

/* Several in one value are parted by spaces, as in DEBUGINFOD_URLS. */
static bool add_servers(const struct node *node, void *builder, GError **error)
{
	const char *text = node_text(node, error);
	g_auto(GStrv) urls = text ? g_strsplit_set(text, " \t\n", -1) : NULL;

	for (char **url = urls; url && *url; url++) {
		if (!**url)
			continue;
		if (!g_regex_match_simple("^https?://[^/@?#][^@?#]*$", *url,
					  G_REGEX_CASELESS | G_REGEX_RAW, 0))
			return fail_at(
				node, error,
				"debuginfod takes URLs that start with http:// or https://, with no password or query");
		g_strv_builder_add(builder, *url);
	}
	return text;
}

static bool read_servers(const struct node *node, void *target, GError **error)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	GStrv *servers = target;

	if (!node_is_none(node) && !read_list(node, add_servers, builder, error))
		return false;
	*servers = g_strv_builder_end(builder);
	if (!**servers)
		g_clear_pointer(servers, g_strfreev);
	return true;
}

static bool read_symbols(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "debuginfod", read_servers, offsetof(struct symbols_config, servers) },
		{ "cache", read_path, offsetof(struct symbols_config, cache) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static bool read_access(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "read", read_text, offsetof(struct access_config, read) },
		{ "trigger", read_text, offsetof(struct access_config, trigger) },
		{ "admin", read_text, offsetof(struct access_config, admin) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static bool read_metrics_file(const struct node *node, void *target, GError **error)
{
	if (!node_is_none(node))
		return read_path(node, target, error);
	*(char **)target = g_strdup("");
	return true;
}

static bool read_metrics(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = { { "file", read_metrics_file, 0 }, { 0 } };

	return read_mapping(node, keys, target, error);
}

static bool read_triggers(const struct node *node, void *target, GError **error)
{
	g_ptr_array_set_size(*(GPtrArray **)target, 0);
	return read_rules(node, target, error);
}

static bool read_config(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "capture", read_capture, offsetof(struct config, capture) },
		{ "counters", read_counters, offsetof(struct config, counters) },
		{ "store", read_store, offsetof(struct config, store) },
		{ "triggers", read_triggers, offsetof(struct config, rules) },
		{ "history", read_history, offsetof(struct config, history) },
		{ "limits", read_limits, offsetof(struct config, limits) },
		{ "worker", read_worker, offsetof(struct config, worker) },
		{ "symbols", read_symbols, offsetof(struct config, symbols) },
		{ "access", read_access, offsetof(struct config, access) },
		{ "metrics", read_metrics, offsetof(struct config, metrics_file) },
		{ 0 },
	};

	return read_mapping(node, keys, target, error);
}

static struct config *config_new(void)
{
	struct config *config = g_atomic_rc_box_new(struct config);

	*config = (struct config){
		.capture = { .frequency = DEFAULT_FREQUENCY,
			     .all_cpus = true,
			     .memory = 256 * MIB,
			     .kernel = true },
		.store = { .max_size = { 10, 20 * GIB },
			   .keep_free = { 15, 4 * GIB },
			   .max_age_ns = NS_PER_HOUR * 24 * 14 },
		.counters.groups =
			g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref),
		.history = HISTORY_DEFAULTS,
		.limits = { .overall = { 60, NS_PER_HOUR }, .daily_bytes = 8 * GIB },
		.worker = { g_strdup("backtrail-worker"), 4 * GIB, NS_PER_HOUR },
		.symbols.cache = g_strdup(DEFAULT_DEBUG_CACHE),
		.access = { g_strdup("backtrail"), g_strdup("backtrail-trigger"),
			    g_strdup("backtrail-admin") },
		.rules = g_ptr_array_new_with_free_func((GDestroyNotify)rule_config_free),
	};
	if (!document_read("defaults", DEFAULT_RULES, strlen(DEFAULT_RULES), read_rules,
			   &config->rules, NULL))
		g_assert_not_reached();
	return config;
}

/* Reads one byte past the limit at most, so that a huge file or a device costs nothing. */
static bool read_file(const char *path, struct config *config, GError **error)
{
	g_autoptr(FILE) file = fopen(path, "re");
	g_autofree char *text = g_malloc(DOCUMENT_MAX_SIZE + 1);
	size_t size = file ? fread(text, 1, DOCUMENT_MAX_SIZE + 1, file) : 0;

	if (!file || ferror(file))
		return fail_errno(error, "cannot read %s", path);
	return document_read(path, text, size, read_config, config, error);
}

struct config *config_load(const char *path, GError **error)
{
	AUTO(config) struct config *config = config_new();
	bool absent = !path && access(CONFIG_PATH, F_OK) < 0 && errno == ENOENT;

	return absent || read_file(path ?: CONFIG_PATH, config, error) ? g_steal_pointer(&config)
								       : NULL;
}

bool config_amend(struct config *config, const char *text, GError **error)
{
	return document_read("settings", text, strlen(text), read_config, config, error);
}

struct config *config_ref(struct config *config)
{
	return g_atomic_rc_box_acquire(config);
}

static void config_clear(void *data)
{
	struct config *config = data;

	g_ptr_array_unref(config->counters.groups);
	pmu_catalog_free(config->counters.catalog);
	g_free(config->counters.fingerprint);
	g_free(config->worker.user);
	g_strfreev(config->symbols.servers);
	g_free(config->symbols.cache);
	g_free(config->access.read);
	g_free(config->access.trigger);
	g_free(config->access.admin);
	g_free(config->metrics_file);
	g_ptr_array_unref(config->rules);
}

void config_free(struct config *config)
{
	if (config)
		g_atomic_rc_box_release_full(config, config_clear);
}

bool capture_config_equal(const struct capture_config *a, const struct capture_config *b)
{
	return a->mode == b->mode && a->frequency == b->frequency && a->sink == b->sink &&
	       a->all_cpus == b->all_cpus && (a->all_cpus || CPU_EQUAL(&a->cpus, &b->cpus)) &&
	       a->memory == b->memory && a->timestamps == b->timestamps &&
	       a->scope.kind == b->scope.kind && strcmp(a->scope.name, b->scope.name) == 0 &&
	       a->memory_is_set == b->memory_is_set && a->kernel == b->kernel &&
	       a->guests == b->guests && a->keep_awake == b->keep_awake &&
	       spe_config_equal(&a->spe, &b->spe);
}
