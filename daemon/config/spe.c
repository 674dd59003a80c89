/* `capture.spe`. The filters have the names of perf's terms. */
#include "daemon/config/values.h"

#define MAX_MIN_LATENCY 4095

/* Decimal, or hexadecimal after 0x. Commas and underscores may group its digits. */
static bool read_number(const struct node *node, uint64_t min, uint64_t max, uint64_t *ret_number,
			GError **error)
{
	const char *text = node_text(node, error);
	g_autoptr(GString) digits = g_string_new(text);
	bool is_hex;

	if (!text)
		return false;
	g_string_replace(digits, "_", "", 0);
	if (g_regex_match_simple("^[0-9]{1,3}(,[0-9]{3})+$", text, G_REGEX_RAW, 0))
		g_string_replace(digits, ",", "", 0);
	is_hex = g_ascii_strncasecmp(digits->str, "0x", 2) == 0;
	return g_ascii_string_to_unsigned(digits->str + (is_hex ? 2 : 0), is_hex ? 16 : 10, min,
					  max, ret_number, NULL) ||
	       fail_at(node, error,
		       "%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
		       node->key, min, max, text);
}

static bool read_period(const struct node *node, void *target, GError **error)
{
	return read_number(node, 1, UINT32_MAX, target, error);
}

static bool read_min_latency(const struct node *node, void *target, GError **error)
{
	return read_number(node, 0, MAX_MIN_LATENCY, target, error);
}

static bool read_events(const struct node *node, void *target, GError **error)
{
	return read_number(node, 0, UINT64_MAX, target, error);
}

static bool read_memory(const struct node *node, void *target, GError **error)
{
	return read_size_within(node, 16 * KIB, 64 * KIB * MIB, target, error);
}

bool read_spe(const struct node *node, void *target, GError **error)
{
	static const struct key keys[] = {
		{ "period", read_period, offsetof(struct spe_config, period) },
		{ "memory", read_memory, offsetof(struct spe_config, memory) },
		{ "branch_filter", read_bool, offsetof(struct spe_config, filters.branches) },
		{ "load_filter", read_bool, offsetof(struct spe_config, filters.loads) },
		{ "store_filter", read_bool, offsetof(struct spe_config, filters.stores) },
		{ "min_latency", read_min_latency,
		  offsetof(struct spe_config, filters.min_latency) },
		{ "event_filter", read_events, offsetof(struct spe_config, filters.events) },
		{ "physical_addresses", read_bool,
		  offsetof(struct spe_config, physical_addresses) },
		{ 0 },
	};
	static const char *const automatic[] = { "auto", NULL };
	struct spe_config *spe = target;
	bool is_on = false;

	*spe = (struct spe_config){ .choice = SPE_ON };
	if (!node_is_scalar(node))
		return read_mapping(node, keys, target, error);
	if (node_is_word(node, automatic))
		spe->choice = SPE_AUTO;
	else if (node_is_none(node) || read_bool(node, &is_on, NULL))
		spe->choice = is_on ? SPE_ON : SPE_OFF;
	else
		return fail_at(node, error,
			       "spe takes auto, off, or a map with period and filters");
	return true;
}

bool spe_is_wanted(const struct capture_config *config)
{
	return config->spe.choice == SPE_BY_MODE ? config->mode == MODE_AUTO
						 : config->spe.choice != SPE_OFF;
}

bool spe_config_equal(const struct spe_config *a, const struct spe_config *b)
{
	g_autofree char *first = spe_filters_describe(&a->filters);
	g_autofree char *second = spe_filters_describe(&b->filters);

	return a->choice == b->choice && a->period == b->period && a->memory == b->memory &&
	       a->physical_addresses == b->physical_addresses && g_strcmp0(first, second) == 0;
}
