/* The configuration file, and one rule as a client sends it. */
#include "daemon/config/config.h"

#include "tests/fuzz/target.h"

void fuzz_config(struct input input)
{
	g_autofree char *text = g_strndup((const char *)input.bytes, input.size);
	g_autoptr(GError) file_error = NULL, rule_error = NULL;
	AUTO(rule_config) struct rule_config *rule = rule_config_parse(text, &rule_error);
	AUTO(config) struct config *config = NULL;

	write_file("input", input);
	config = config_load("input", &file_error);
	g_assert_true(!rule != !rule_error && !config != !file_error);
	g_assert_true(config || g_str_has_prefix(file_error->message, "input:"));
}
