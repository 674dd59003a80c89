#include "daemon/config/values.h"

#include <string.h>

#include "common/base/units.h"

#define MAX_RATE_COUNT 100000
/* A smaller number is far more likely to lack its M or G than to mean bytes. */
#define MIN_BARE_SIZE MIB
#define MAX_DURATION_NS (NS_PER_S * 86400 * 36500)

bool node_is_none(const struct node *node)
{
	static const char *const words[] = { "none", "never", "unlimited", "off", NULL };

	return node_is_word(node, words);
}

bool read_bool(const struct node *node, void *target, GError **error)
{
	static const char *const yes[] = { "true", "yes", "on", "y", "1", NULL };
	static const char *const no[] = { "false", "no", "off", "n", "0", NULL };
	const char *text = node_text(node, error);

	if (!text)
		return false;
	*(bool *)target = node_is_word(node, yes);
	return *(bool *)target || node_is_word(node, no) ||
	       fail_at(node, error, "%s takes true or false, not '%s'", node->key, text);
}

bool read_text(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);

	if (!text)
		return false;
	g_free(*(char **)target);
	*(char **)target = g_strdup(text);
	return true;
}

static bool add_text(const struct node *node, void *builder, GError **error)
{
	const char *text = node_text(node, error);

	if (text)
		g_strv_builder_add(builder, text);
	return text;
}

bool read_texts(const struct node *node, void *target, GError **error)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	GStrv *texts = target;

	if (!read_list(node, add_text, builder, error))
		return false;
	*texts = g_strv_builder_end(builder);
	return **texts || fail_at(node, error, "%s needs at least one value", node->key);
}

bool read_path(const struct node *node, void *target, GError **error)
{
	if (!read_text(node, target, error))
		return false;
	return g_path_is_absolute(*(char **)target) ||
	       fail_at(node, error, "%s must be an absolute path, not '%s'", node->key,
		       *(char **)target);
}

bool read_choice(const struct node *node, const char *const *choices, int *ret_index,
		 GError **error)
{
	const char *text = node_text(node, error);
	g_autofree char *hint = NULL;

	if (!text)
		return false;
	for (int i = 0; choices[i]; i++)
		if (g_ascii_strcasecmp(text, choices[i]) == 0) {
			*ret_index = i;
			return true;
		}
	hint = suggest(text, choices);
	return fail_at(node, error, "unknown %s '%s'%s", node->key, text, hint);
}

bool read_size_within(const struct node *node, uint64_t min, uint64_t max, uint64_t *ret_bytes,
		      GError **error)
{
	const char *text = node_text(node, error);
	g_autoptr(GError) cause = NULL;

	if (!text)
		return false;
	if (!parse_size(text, ret_bytes, &cause))
		return fail_at(node, error, "%s: %s", node->key, cause->message);
	if (*ret_bytes && *ret_bytes < MIN_BARE_SIZE && !strpbrk(text, G_CSET_a_2_z G_CSET_A_2_Z))
		return fail_at(node, error,
			       "%s needs a unit, such as %" PRIu64 "M or %" PRIu64
			       "G; for bytes, write %" PRIu64 "B",
			       node->key, *ret_bytes, *ret_bytes, *ret_bytes);
	if (*ret_bytes < min || *ret_bytes > max)
		return fail_at(node, error, "%s must be at %s %s, not %s", node->key,
			       *ret_bytes < min ? "least" : "most",
			       format_size(*ret_bytes < min ? min : max).text,
			       format_size(*ret_bytes).text);
	return true;
}

bool read_size(const struct node *node, void *target, GError **error)
{
	return read_size_within(node, 0, INT64_MAX, target, error);
}

bool read_duration_within(const struct node *node, int64_t min, int64_t max, int64_t *ret_ns,
			  GError **error)
{
	const char *text = node_text(node, error);
	g_autoptr(GError) cause = NULL;

	if (!text)
		return false;
	if (!parse_duration(text, ret_ns, &cause))
		return fail_at(node, error, "%s: %s", node->key, cause->message);
	if (*ret_ns < min || *ret_ns > max)
		return fail_at(node, error, "%s must be at %s %s, not '%s'", node->key,
			       *ret_ns < min ? "least" : "most",
			       format_duration(*ret_ns < min ? min : max).text, text);
	return true;
}

bool read_duration(const struct node *node, void *target, GError **error)
{
	return read_duration_within(node, 1, MAX_DURATION_NS, target, error);
}

/* A bare number is refused, since 0.5 could be either a half or a two-hundredth. */
bool read_share(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);
	double percent = 0;

	if (!text)
		return false;
	if (g_regex_match_simple("^\\s*\\+?(\\d+\\.?\\d*|\\.\\d+)\\s*(%|per ?cent)\\s*$", text,
				 G_REGEX_CASELESS, 0))
		percent = g_ascii_strtod(text, NULL);
	*(double *)target = percent / 100;
	return (percent > 0 && percent <= 100) ||
	       fail_at(node, error,
		       "%s takes a percentage above 0%% and up to 100%%, such as 10%% or 0.5%%, or none; not '%s'",
		       node->key, text);
}

/* "3/h", "10 per minute", "1/10m". */
static bool parse_rate(const char *text, struct rate *rate)
{
	g_auto(GStrv) parts = g_regex_split_simple("/|\\bper\\b", text, G_REGEX_CASELESS, 0);
	g_autofree char *period = NULL;
	guint64 count;

	if (g_strv_length(parts) != 2 ||
	    !g_ascii_string_to_unsigned(g_strstrip(parts[0]), 10, 0, MAX_RATE_COUNT, &count, NULL))
		return false;
	rate->count = (unsigned)count;
	period = g_strconcat(g_ascii_isalpha(*g_strstrip(parts[1])) ? "1" : "", parts[1], NULL);
	return parse_duration(period, &rate->period_ns, NULL) && rate->period_ns > 0 &&
	       rate->period_ns <= MAX_DURATION_NS;
}

bool read_rate(const struct node *node, void *target, GError **error)
{
	const char *text = node_text(node, error);

	if (!text)
		return false;
	*(struct rate *)target = (struct rate){ 0 };
	return node_is_none(node) || parse_rate(text, target) ||
	       fail_at(node, error,
		       "%s takes a count of at most %d and a period, such as 3/h or 1/10m, not '%s'",
		       node->key, MAX_RATE_COUNT, text);
}

char *unit_name_complete(const char *name)
{
	static const char *const suffixes = "\\.(service|scope|slice|socket|mount|swap|timer|path|"
					    "target|device|automount)$|\\*$";

	return g_strconcat(name, g_regex_match_simple(suffixes, name, 0, 0) ? "" : ".service",
			   NULL);
}

char *cgroup_path_complete(const char *path)
{
	static const char mount[] = "/sys/fs/cgroup/";

	return g_canonicalize_filename(g_str_has_prefix(path, mount) ? path + strlen(mount) : path,
				       "/");
}
