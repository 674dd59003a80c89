#include "common/base/units.h"

#include <errno.h>
#include <string.h>

#define NS_PER_MINUTE (60 * NS_PER_S)
#define NS_PER_HOUR (60 * NS_PER_MINUTE)
#define NS_PER_DAY (24 * NS_PER_HOUR)
#define MAX_DIGITS 20

/* Wide enough for MAX_DIGITS digits times the largest unit. */
typedef unsigned __int128 wide;

struct unit_suffix {
	const char *names; /* each between spaces */
	uint64_t value;
};

static const struct unit_suffix size_units[] = {
	{ " b byte bytes ", 1 },
	{ " k kb ki kib ", KIB },
	{ " m mb mi mib ", MIB },
	{ " g gb gi gib ", UINT64_C(1) << 30 },
	{ " t tb ti tib ", UINT64_C(1) << 40 },
	{ " p pb pi pib ", UINT64_C(1) << 50 },
	{ 0 },
};

static const struct unit_suffix time_units[] = {
	{ " ns nsec nanosecond nanoseconds ", 1 },
	{ " us usec \u00b5s \u03bcs microsecond microseconds ", NS_PER_US },
	{ " ms msec millisecond milliseconds ", NS_PER_MS },
	{ " s sec secs second seconds ", NS_PER_S },
	{ " m min mins minute minutes ", NS_PER_MINUTE },
	{ " h hr hrs hour hours ", NS_PER_HOUR },
	{ " d day days ", NS_PER_DAY },
	{ " w week weeks ", 7 * NS_PER_DAY },
	{ " y year years ", 365 * NS_PER_DAY },
	{ 0 },
};

/* A number and its unit. */
struct term {
	wide value;
	bool has_unit, has_fraction;
};

static const char *skip_spaces(const char *at)
{
	for (;; at++) {
		if (strncmp(at, "\u00a0", 2) == 0)
			at++;
		else if (!g_ascii_isspace(*at))
			return at;
	}
}

static uint64_t read_unit(const char **cursor, const struct unit_suffix *units)
{
	g_autoptr(GString) name = g_string_new(" ");

	for (; g_ascii_isalpha(**cursor) || **cursor & 0x80; ++*cursor)
		g_string_append_c(name, g_ascii_tolower(**cursor));
	g_string_append_c(name, ' ');
	while (units->names && !strstr(units->names, name->str))
		units++;
	return units->value;
}

static bool read_term(const char **cursor, const struct unit_suffix *units, struct term *term)
{
	const char *at = *cursor;
	wide number = 0, divisor = 1;
	uint64_t unit = 1;
	int digits = 0;

	*term = (struct term){ 0 };
	for (; g_ascii_isdigit(*at) || (*at == '.' && !term->has_fraction); at++) {
		if (*at == '.') {
			term->has_fraction = true;
			continue;
		}
		if (++digits > MAX_DIGITS)
			return false;
		number = number * 10 + (unsigned)(*at - '0');
		divisor *= term->has_fraction ? 10 : 1;
	}
	at = skip_spaces(at);
	term->has_unit = *at;
	if (term->has_unit)
		unit = read_unit(&at, units);
	term->value = (number * unit + divisor / 2) / divisor;
	*cursor = skip_spaces(at);
	return digits && unit;
}

static bool refuse(GError **error, const char *text, const char *why)
{
	set_error(error, EINVAL, "'%s' %s", text, why);
	return false;
}

bool parse_size(const char *text, uint64_t *ret_bytes, GError **error)
{
	const char *at = skip_spaces(text);
	struct term term;

	if (!read_term(&at, size_units, &term) || *at || (term.has_fraction && !term.has_unit))
		return refuse(error, text, "is not a size, such as 4096, 64M or 1.5 GiB");
	if (term.value > INT64_MAX)
		return refuse(error, text, "is too large");
	*ret_bytes = (uint64_t)term.value;
	return true;
}

static bool add_terms(const char *text, const char *at, bool bare_is_ns, int64_t *ret_ns,
		      GError **error)
{
	struct term term;
	wide sum = 0;

	/* To systemd it is months. */
	if (g_regex_match_simple("[\\d\\s]M(?![a-zA-Z])", text, G_REGEX_RAW, 0))
		return refuse(error, text, "is ambiguous: write min for minutes, or d for days");
	do {
		if (!read_term(&at, time_units, &term))
			return refuse(error, text,
				      "is not a time, such as 250us, 20ms, 1.5s or 14d");
		if (!term.has_unit && (term.has_fraction || (term.value && (sum || !bare_is_ns))))
			return refuse(error, text, "needs a unit: ns, us, ms, s, min, h or d");
		sum += term.value;
		if (sum >= INT64_MAX)
			return refuse(error, text, "is too long");
	} while (*at);
	*ret_ns = (int64_t)sum;
	return true;
}

bool parse_duration(const char *text, int64_t *ret_ns, GError **error)
{
	const char *at = skip_spaces(text);

	if (*at == '-')
		return refuse(error, text, "is negative");
	return add_terms(text, at, false, ret_ns, error);
}

bool parse_time(const char *text, int64_t *ret_ns, GError **error)
{
	const char *at = skip_spaces(text);
	bool negative = *at == '-';

	if (!add_terms(text, skip_spaces(at + (negative || *at == '+')), true, ret_ns, error))
		return false;
	*ret_ns = negative ? -*ret_ns : *ret_ns;
	return true;
}

/* Three significant digits, without trailing zeros. */
static struct formatted format_scaled(double value, const char *unit)
{
	struct formatted out;

	snprintf(out.text, sizeof(out.text), ABS(value) < 999 ? "%.3g %s" : "%.0f %s", value, unit);
	return out;
}

struct formatted format_size(uint64_t bytes)
{
	static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t power = (g_bit_storage(bytes) - 1) / 10;

	return format_scaled((double)bytes / (double)(UINT64_C(1) << 10 * power), names[power]);
}

struct formatted format_duration(int64_t ns)
{
	static const struct unit_suffix scales[] = {
		{ "d", NS_PER_DAY }, { "h", NS_PER_HOUR }, { "min", NS_PER_MINUTE },
		{ "s", NS_PER_S },   { "ms", NS_PER_MS },  { "us", NS_PER_US },
		{ "ns", 1 },
	};
	const struct unit_suffix *scale = scales;

	if (ns == NO_TIME)
		return (struct formatted){ "-" };
	while (scale->value > 1 && (uint64_t)ABS(ns) < scale->value)
		scale++;
	return format_scaled((double)ns / (double)scale->value, scale->names);
}

struct formatted format_time(int64_t ns)
{
	struct formatted out = { "-" };

	if (ns != NO_TIME)
		snprintf(out.text, sizeof(out.text), "%s%" PRId64 ".%06" PRId64 "ms",
			 ns < 0 ? "-" : "", ABS(ns) / NS_PER_MS, ABS(ns) % NS_PER_MS);
	return out;
}

struct formatted format_count(uint64_t count)
{
	struct formatted out = { "" };
	char digits[MAX_DIGITS + 1], *at = out.text;
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*at++ = ',';
		*at++ = digits[i];
	}
	return out;
}
