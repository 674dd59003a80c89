/* The rules under `triggers`. */
#include <signal.h>
#include <string.h>
#include <syslog.h>

#include "daemon/config/values.h"

#define MAX_RULES 64
#define MAX_NAME 64
#define DEFAULT_MAX_OVERHEAD 0.1
#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-"
#define RULE_KEY(name, read, member)                             \
	{                                                        \
		name, read, offsetof(struct rule_config, member) \
	}

const char *const pressure_resources[] = { "cpu", "memory", "io", "irq", NULL };
const char *const rule_kind_names[] = {
	[RULE_SIGNAL] = "signal",     [RULE_FUNCTION] = "function",
	[RULE_PRESSURE] = "pressure", [RULE_TRACEPOINT] = "tracepoint",
	[RULE_JOURNAL] = "journal",   [RULE_UNIT_FAILED] = "unit_failed",
	[RULE_TIMER] = "timer",	      [RULE_APPLICATION] = "application",
	[N_RULE_KINDS] = NULL,
};

static bool require(const struct node *node, const char *key, GError **error)
{
	return node_child(node, key).yaml || fail_at(node, error, "%s needs '%s'", node->key, key);
}

static bool read_name(const struct node *node, void *target, GError **error)
{
	char **name = target;

	if (!read_text(node, name, error))
		return false;
	if (strlen(*name) > MAX_NAME ||
	    g_regex_match_simple("[\\p{Cc}\\p{Zl}\\p{Zp}]", *name, 0, 0))
		return fail_at(node, error, "a name is one line of at most %d bytes", MAX_NAME);
	return true;
}

static bool add_signal(const struct node *node, const char *text, uint64_t *signals, GError **error)
{
	const char *bare = g_ascii_strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_autofree char *hint = NULL, *full = NULL;
	g_auto(GStrv) names = NULL;
	guint64 number = 0;

	g_ascii_string_to_unsigned(text, 10, 1, 64, &number, NULL);
	for (int i = 1; sigabbrev_np(i); i++) {
		g_autofree char *name = g_strconcat("SIG", sigabbrev_np(i), NULL);

		g_strv_builder_add(builder, name);
		if (g_ascii_strcasecmp(bare, sigabbrev_np(i)) == 0)
			number = (guint64)i;
	}
	if (number) {
		*signals |= UINT64_C(1) << (number - 1);
		return true;
	}
	names = g_strv_builder_end(builder);
	full = g_strconcat("SIG", bare, NULL);
	hint = suggest(full, (const char *const *)names);
	return fail_at(node, error, "unknown signal '%s'%s", text, hint);
}

/* "segv, bus" is a list whose brackets were forgotten. */
static bool add_signals(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);
	g_auto(GStrv) names = text ? g_strsplit_set(text, ", ", -1) : NULL;

	for (char **name = names; name && *name; name++)
		if (**name && !add_signal(node, *name, target, error))
			return false;
	return text;
}

static bool read_signals(const struct node *node, void *target, GError **error)
{
	if (!read_list(node, add_signals, target, error))
		return false;
	return *(uint64_t *)target || fail_at(node, error, "signal needs at least one signal");
}

/* "nginx, redis" is a list too. A comma within a pattern's [ ] is not its end. */
static bool read_names(const struct node *node, void *target, GError **error)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	g_auto(GStrv) texts = NULL;

	if (!read_texts(node, &texts, error))
		return false;
	for (char **text = texts; *text; text++) {
		g_auto(GStrv) parts = g_regex_split_simple("\\s*,\\s*(?![^[]*])", *text, 0, 0);

		for (char **part = parts; *part; part++)
			if (**part)
				g_ptr_array_add(names, g_strdup(*part));
	}
	if (!names->len || names->len > DOCUMENT_MAX_LIST)
		return fail_at(node, error, "%s takes 1 to %d names", node->key, DOCUMENT_MAX_LIST);
	g_ptr_array_add(names, NULL);
	*(GStrv *)target = (GStrv)g_ptr_array_free(g_steal_pointer(&names), false);
	return true;
}

static bool fail_for_path(const struct node *node, const char *path, GError **error)
{
	g_autofree char *name = g_path_get_basename(path);

	return fail_at(node, error, "%s takes a name, not the path '%s'; write '%s'", node->key,
		       path, name);
}

/* A slash alone does not make a path: the kernel has threads such as kworker/0:1. */
static bool read_handled(const struct node *node, void *target, GError **error)
{
	bool always;

	if (node_is_word(node, (const char *const[]){ "never", NULL })) {
		*(enum handled_signals *)target = HANDLED_NEVER;
		return true;
	}
	if (!read_bool(node, &always, NULL))
		return fail_at(node, error, "handled takes true, false or never");
	*(enum handled_signals *)target = always ? HANDLED_ALWAYS : HANDLED_IF_FATAL;
	return true;
}

static bool read_processes(const struct node *node, void *target, GError **error)
{
	if (!read_names(node, target, error))
		return false;
	for (char **name = *(GStrv *)target; *name; name++)
		if (g_regex_match_simple("^(~|\\.{0,2})/", *name, 0, 0))
			return fail_for_path(node, *name, error);
	return true;
}

static bool read_units(const struct node *node, void *target, GError **error)
{
	if (!read_names(node, target, error))
		return false;
	for (char **name = *(GStrv *)target; *name; name++) {
		if (strchr(*name, '/'))
			return fail_for_path(node, *name, error);
		if (strchr(*name, ' '))
			return fail_at(node, error, "'%s' is no unit; put commas between several",
				       *name);
	}
	return true;
}

static bool read_threshold(const struct node *node, void *target, GError **error)
{
	return read_duration_within(node, NS_PER_US, 86400 * NS_PER_S, target, error);
}

static bool read_overhead(const struct node *node, void *target, GError **error)
{
	*(double *)target = 0;
	return node_is_none(node) || read_share(node, target, error);
}

static bool read_function(const struct node *node, void *rule, GError **error)
{
	static const struct key keys[] = {
		RULE_KEY("image", read_path, function.image),
		RULE_KEY("name", read_text, function.name),
		RULE_KEY("slower_than", read_threshold, function.slower_than_ns),
		RULE_KEY("max_overhead", read_overhead, function.max_overhead),
		{ 0 },
	};

	return read_mapping(node, keys, rule, error) && require(node, "image", error) &&
	       require(node, "name", error);
}

static bool read_resource(const struct node *node, void *target, GError **error)
{
	return read_choice(node, pressure_resources, target, error);
}

/* The kernel's bounds. */
static bool read_window(const struct node *node, void *target, GError **error)
{
	return read_duration_within(node, 500 * NS_PER_MS, 10 * NS_PER_S, target, error);
}

static bool read_pressure(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		RULE_KEY("resource", read_resource, pressure.resource),
		RULE_KEY("stall", read_threshold, pressure.stall_ns),
		RULE_KEY("window", read_window, pressure.window_ns),
		RULE_KEY("full", read_bool, pressure.full),
		{ 0 },
	};
	struct rule_config *rule = target;
	struct node stall;

	rule->pressure.resource = 1;
	rule->pressure.stall_ns = 150 * NS_PER_MS;
	rule->pressure.window_ns = 2 * NS_PER_S;
	if (node_is_scalar(node))
		return read_resource(node, &rule->pressure.resource, error);
	if (!read_mapping(node, keys, rule, error))
		return false;
	stall = node_child(node, "stall");
	return rule->pressure.stall_ns <= rule->pressure.window_ns ||
	       fail_at(&stall, error, "stall cannot be longer than its window");
}

static bool read_tracepoint_name(const struct node *node, void *target, GError **error)
{
	char **name = target;
	size_t system;

	if (!read_text(node, name, error))
		return false;
	g_strdelimit(*name, "/", ':');
	system = strspn(*name, NAME_CHARACTERS);
	if (!system || (*name)[system] != ':' || !(*name)[system + 1] ||
	    (*name)[system + 1 + strspn(*name + system + 1, NAME_CHARACTERS)])
		return fail_at(node, error,
			       "'%s' is no tracepoint; write SYSTEM:EVENT, such as oom:mark_victim",
			       *name);
	return true;
}

static bool read_tracepoint(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		RULE_KEY("name", read_tracepoint_name, tracepoint.name),
		RULE_KEY("filter", read_text, tracepoint.filter),
		{ 0 },
	};
	struct rule_config *rule = target;

	if (node_is_scalar(node))
		return read_tracepoint_name(node, &rule->tracepoint.name, error);
	return read_mapping(node, keys, rule, error) && require(node, "name", error);
}

static bool read_regex(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);
	g_autoptr(GError) cause = NULL;

	if (!text)
		return false;
	*(GRegex **)target = g_regex_new(text, G_REGEX_RAW, 0, &cause);
	return !cause || fail_at(node, error, "%s", cause->message);
}

static bool read_priority(const struct node *node, void *target, GError **error)
{
	static const char *const names[] = { "emerg",  "alert", "crit",	 "err", "warning",
					     "notice", "info",	"debug", NULL };
	static const char *const error_name[] = { "error", NULL };
	const char *text = node_text(node, NULL);

	if (node_is_word(node, error_name))
		*(int *)target = LOG_ERR;
	else if (text && text[0] >= '0' && text[0] <= '7' && !text[1])
		*(int *)target = text[0] - '0';
	else
		return read_choice(node, names, target, error);
	return true;
}

static bool read_journal(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		RULE_KEY("match", read_regex, journal.match),
		RULE_KEY("identifier", read_names, journal.identifiers),
		RULE_KEY("priority", read_priority, journal.priority),
		{ 0 },
	};
	struct rule_config *rule = target;

	rule->journal.priority = LOG_DEBUG;
	if (node_is_scalar(node))
		return read_regex(node, &rule->journal.match, error);
	return read_mapping(node, keys, rule, error);
}

/* Patterns, or `true` for any. */
static bool read_patterns(const struct node *node, read_fn *read, void *target, GError **error)
{
	static const char *const any[] = { "true", "yes", "any", "all", NULL };
	static const char *const none[] = { "false", "no", NULL };

	if (node_is_word(node, none))
		return fail_at(node, error, "%s cannot be false; remove the rule instead",
			       node->key);
	return node_is_word(node, any) || read(node, target, error);
}

static bool read_failed_units(const struct node *node, void *target, GError **error)
{
	return read_patterns(node, read_units, target, error);
}

/* A reason is free text, so its commas are its own. */
static bool read_reasons(const struct node *node, void *target, GError **error)
{
	return read_patterns(node, read_texts, target, error);
}

static bool read_interval(const struct node *node, void *target, GError **error)
{
	return read_duration_within(node, 10 * NS_PER_MS, NS_PER_S * 86400 * 366, target, error);
}

static bool read_delay(const struct node *node, void *target, GError **error)
{
	return read_duration_within(node, 0, 3600 * NS_PER_S, target, error);
}

static const struct key rule_keys[] = {
	RULE_KEY("signal", read_signals, signals),
	{ "function", read_function, 0 },
	{ "pressure", read_pressure, 0 },
	{ "tracepoint", read_tracepoint, 0 },
	{ "journal", read_journal, 0 },
	RULE_KEY("unit_failed", read_failed_units, failed_units),
	RULE_KEY("timer", read_interval, interval_ns),
	RULE_KEY("application", read_reasons, reasons),
	RULE_KEY("name", read_name, name),
	RULE_KEY("handled", read_handled, handled),
	RULE_KEY("process", read_processes, processes),
	RULE_KEY("unit", read_units, units),
	RULE_KEY("cgroup", read_names, cgroups),
	RULE_KEY("delay", read_delay, delay_ns),
	RULE_KEY("limit", read_rate, limit),
	RULE_KEY("max_overhead", read_overhead, function.max_overhead),
	{ 0 },
};

static bool find_kind(const struct node *node, struct rule_config *rule, GError **error)
{
	g_autofree char *all = g_strjoinv(", ", (char **)rule_kind_names);

	rule->kind = N_RULE_KINDS;
	for (enum rule_kind kind = 0; kind < N_RULE_KINDS; kind++) {
		struct node value = node_child(node, rule_kind_names[kind]);

		if (!value.yaml)
			continue;
		if (rule->kind != N_RULE_KINDS)
			return fail_at(&value, error,
				       "a rule waits for one kind of event, but this has %s and %s",
				       rule_kind_names[rule->kind], rule_kind_names[kind]);
		rule->kind = kind;
	}
	return rule->kind != N_RULE_KINDS || fail_at(node, error, "a rule needs one of %s", all);
}

static bool refuse(const struct node *node, const struct rule_config *rule, const char *key,
		   GError **error)
{
	struct node value = node_child(node, key);

	return !value.yaml || fail_at(&value, error, "'%s' does not apply to a %s rule", key,
				      rule_kind_names[rule->kind]);
}

static bool check_narrowing(const struct node *node, const struct rule_config *rule, GError **error)
{
	bool has_cgroup = rule->kind != RULE_TIMER && rule->kind != RULE_UNIT_FAILED;
	bool has_process = has_cgroup && rule->kind != RULE_PRESSURE;

	return (rule->kind == RULE_SIGNAL || refuse(node, rule, "handled", error)) &&
	       (rule->kind == RULE_FUNCTION || refuse(node, rule, "max_overhead", error)) &&
	       (has_process || refuse(node, rule, "process", error)) &&
	       (has_cgroup || refuse(node, rule, "cgroup", error)) &&
	       (rule->kind != RULE_TIMER || refuse(node, rule, "unit", error));
}

/* It may stand beside `function`, as `limit` does, or within it. */
static bool check_overhead(const struct node *node, GError **error)
{
	const struct node beside = node_child(node, "max_overhead"),
			  function = node_child(node, "function");

	return !beside.yaml || !node_child(&function, "max_overhead").yaml ||
	       fail_at(&beside, error, "max_overhead is given twice in this rule");
}

static void complete_each(GStrv texts, char *(*complete)(const char *text))
{
	for (; texts && *texts; texts++) {
		g_autofree char *text = *texts;

		*texts = complete(text);
	}
}

static bool read_rule(const struct node *given, void *target, GError **error)
{
	AUTO(rule_config) struct rule_config *rule = g_atomic_rc_box_new0(struct rule_config);
	struct node node = *given;

	node.key = "a rule";
	rule->limit = (struct rate){ 10, 3600 * NS_PER_S };
	rule->function.max_overhead = DEFAULT_MAX_OVERHEAD;
	if (!read_mapping(&node, rule_keys, rule, error) || !find_kind(&node, rule, error) ||
	    !check_narrowing(&node, rule, error) || !check_overhead(&node, error))
		return false;
	complete_each(rule->units, unit_name_complete);
	complete_each(rule->failed_units, unit_name_complete);
	complete_each(rule->cgroups, cgroup_path_complete);
	rule->fingerprint = node_fingerprint(&node);
	*(struct rule_config **)target = g_steal_pointer(&rule);
	return true;
}

static bool name_is_taken(const GPtrArray *rules, const char *name)
{
	for (unsigned i = 0; i < rules->len; i++)
		if (g_strcmp0(((struct rule_config *)rules->pdata[i])->name, name) == 0)
			return true;
	return false;
}

static bool add_rule(const struct node *node, void *rules, GError **error)
{
	AUTO(rule_config) struct rule_config *rule = NULL;
	struct node name;

	if (((GPtrArray *)rules)->len == MAX_RULES)
		return fail_at(node, error, "more than %d rules", MAX_RULES);
	if (!read_rule(node, &rule, error))
		return false;
	name = node_child(node, "name");
	if (rule->name && name_is_taken(rules, rule->name))
		return fail_at(&name, error, "there is already a rule called '%s'", rule->name);
	g_ptr_array_add(rules, g_steal_pointer(&rule));
	return true;
}

/* After its kind: "signal", then "signal-2". */
static void name_rule(const GPtrArray *rules, struct rule_config *rule)
{
	char *name = g_strdup(rule_kind_names[rule->kind]);

	for (int number = 2; name_is_taken(rules, name); number++) {
		g_free(name);
		name = g_strdup_printf("%s-%d", rule_kind_names[rule->kind], number);
	}
	rule->name = name;
}

bool read_rules(const struct node *node, void *target, GError **error)
{
	GPtrArray *rules = *(GPtrArray **)target;

	if (!node_is_none(node) && !read_list(node, add_rule, rules, error))
		return false;
	for (unsigned i = 0; i < rules->len; i++)
		if (!((struct rule_config *)rules->pdata[i])->name)
			name_rule(rules, rules->pdata[i]);
	return true;
}

struct rule_config *rule_config_parse(const char *text, GError **error)
{
	g_autoptr(GPtrArray) rules =
		g_ptr_array_new_with_free_func((GDestroyNotify)rule_config_free);

	if (!document_read("--when", text, strlen(text), read_rules, &rules, error))
		return NULL;
	if (rules->len != 1) {
		set_error(error, 0, "--when takes one rule, such as '{signal: segv}'");
		return NULL;
	}
	return g_ptr_array_steal_index(rules, 0);
}

struct rule_config *rule_config_ref(struct rule_config *rule)
{
	return g_atomic_rc_box_acquire(rule);
}

static void rule_config_clear(void *data)
{
	struct rule_config *rule = data;

	g_free(rule->name);
	g_free(rule->fingerprint);
	g_strfreev(rule->processes);
	g_strfreev(rule->units);
	g_strfreev(rule->cgroups);
	g_free(rule->function.image);
	g_free(rule->function.name);
	g_free(rule->tracepoint.name);
	g_free(rule->tracepoint.filter);
	g_clear_pointer(&rule->journal.match, g_regex_unref);
	g_strfreev(rule->journal.identifiers);
	g_strfreev(rule->failed_units);
	g_strfreev(rule->reasons);
}

void rule_config_free(struct rule_config *rule)
{
	if (rule)
		g_atomic_rc_box_release_full(rule, rule_config_clear);
}
