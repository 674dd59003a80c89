#include "daemon/worker/import/snapshot_device.h"

#include <string.h>

#include "daemon/worker/import/ini_file.h"

#define ETE_DEVARCH 0x47705a13

enum dump_key { DUMP_FILE, DUMP_ADDRESS, DUMP_OFFSET, DUMP_LENGTH, N_DUMP_KEYS };
static const char *const dump_keys[N_DUMP_KEYS] = { "file", "address", "offset", "length" };

static bool starts_with(const char *text, const char *prefix)
{
	return g_ascii_strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static void dump_clear(void *dump)
{
	g_free(((struct dump *)dump)->file);
}

static bool add_dump(struct device *device, const struct ini_file *file, const char *section,
		     const char *const values[N_DUMP_KEYS], GError **error)
{
	uint64_t numbers[N_DUMP_KEYS] = { 0 };
	struct dump dump;

	for (int key = 0; key < N_DUMP_KEYS; key++) {
		if (!values[key] && key <= DUMP_ADDRESS)
			return fail(error, "[%s] in %s has no '%s'", section, file->name,
				    dump_keys[key]);
		if (values[key] && key != DUMP_FILE &&
		    !ini_number(file, dump_keys[key], values[key], &numbers[key], error))
			return false;
	}
	dump = (struct dump){ g_strdup(values[DUMP_FILE]), numbers[DUMP_ADDRESS],
			      numbers[DUMP_OFFSET], numbers[DUMP_LENGTH] };
	g_array_append_val(device->dumps, dump);
	return true;
}

static int find_dump_key(const struct ini_entry *entry)
{
	for (int key = 0; key < N_DUMP_KEYS && starts_with(entry->section, "dump"); key++)
		if (g_ascii_strcasecmp(entry->key, dump_keys[key]) == 0)
			return key;
	return -1;
}

/* Sections may share a name, so a key that comes again starts a new dump too. */
static bool read_dumps(struct device *device, const struct ini_file *file, GError **error)
{
	const char *values[N_DUMP_KEYS] = { 0 }, *section = NULL;

	for (unsigned i = 0; i < file->entries->len; i++) {
		const struct ini_entry *entry = &g_array_index(file->entries, struct ini_entry, i);
		int key = find_dump_key(entry);

		if (key < 0 || !*entry->value)
			continue;
		if (section && (strcmp(section, entry->section) != 0 || values[key])) {
			if (!add_dump(device, file, section, values, error))
				return false;
			memset(values, 0, sizeof(values));
		}
		section = entry->section;
		values[key] = entry->value;
	}
	return !section || add_dump(device, file, section, values, error);
}

static bool read_registers(struct device *device, const struct ini_file *file, GError **error)
{
	struct raw_unit *unit = &device->registers;
	uint32_t trace_id = 0;
	const struct {
		const char *name;
		uint32_t *value;
		bool needed;
	} registers[] = {
		{ "TRCCONFIGR", &unit->configr, true },
		{ "TRCTRACEIDR", &trace_id, false },
		{ "TRCIDR0", &unit->idr0, true },
		{ "TRCIDR1", &unit->idr1, true },
		{ "TRCIDR2", &unit->idr2, true },
		{ "TRCIDR8", &unit->idr8, false },
		{ "TRCDEVARCH", &unit->devarch, false },
		{ "TRCAUTHSTATUS", &unit->authstatus, false },
	};

	unit->ete = starts_with(device->type, "ETE");
	unit->devarch = unit->ete ? ETE_DEVARCH : 0;
	for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
		const char *text = ini_get(file, "regs", registers[i].name);
		uint64_t value = *registers[i].value;

		if (!text && registers[i].needed)
			return fail(error, "[regs] in %s has no %s", file->name, registers[i].name);
		if (text && !ini_number(file, registers[i].name, text, &value, error))
			return false;
		*registers[i].value = (uint32_t)value;
	}
	unit->trace_id = trace_id & 0x7f;
	device->has_trace_id = ini_get(file, "regs", "TRCTRACEIDR");
	return true;
}

static enum device_kind kind_of(const char *class, const char *type)
{
	if (class && g_ascii_strcasecmp(class, "core") == 0)
		return DEVICE_CORE;
	if (starts_with(type, "ETE") || starts_with(type, "ETM4") || starts_with(type, "ETMv4"))
		return DEVICE_SOURCE;
	if (starts_with(type, "ETM") || starts_with(type, "PTM") || starts_with(type, "PFT"))
		return DEVICE_OLD_SOURCE;
	return DEVICE_OTHER;
}

struct device *device_read(const char *directory, const char *file_name, GError **error)
{
	AUTO(ini_file) struct ini_file *file = ini_file_read(directory, file_name, error);
	AUTO(device) struct device *device = g_new0(struct device, 1);

	device->dumps = g_array_new(false, false, sizeof(struct dump));
	g_array_set_clear_func(device->dumps, dump_clear);
	if (!file)
		return NULL;
	device->name = g_strdup(ini_get(file, "device", "name"));
	device->type = g_strdup(ini_get(file, "device", "type") ?: "");
	device->location = g_strdup(ini_get(file, "device", "location") ?: "");
	device->kind = kind_of(ini_get(file, "device", "class"), device->type);
	if (!device->name) {
		set_error(error, 0, "[device] in %s has no 'name'", file_name);
		return NULL;
	}
	if (!read_dumps(device, file, error) ||
	    (device->kind == DEVICE_SOURCE && !read_registers(device, file, error)))
		return NULL;
	return g_steal_pointer(&device);
}

void device_free(struct device *device)
{
	if (!device)
		return;
	g_free(device->name);
	g_free(device->type);
	g_free(device->location);
	g_array_unref(device->dumps);
	g_free(device);
}

/* The type is a core's name, such as Cortex-M55, or an architecture's, such as ARMv8-R. */
char device_profile(const struct device *core)
{
	const char *dash = strchr(core->type, '-');
	char letter = dash ? g_ascii_toupper(dash[1]) : 'A';

	return letter == 'M' || letter == 'R' ? letter : 'A';
}
