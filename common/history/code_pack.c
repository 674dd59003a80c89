#include "common/history/code_pack.h"

#define INSTRUCTION_SIZE 4

struct code_pack *code_pack_new(void)
{
	struct code_pack *pack = g_new(struct code_pack, 1);

	pack->bytes = g_byte_array_new();
	pack->symbols = g_string_new(NULL);
	return pack;
}

void code_pack_free(struct code_pack *pack)
{
	if (!pack)
		return;
	g_byte_array_unref(pack->bytes);
	g_string_free(pack->symbols, true);
	g_free(pack);
}

uint64_t code_pack_add(struct code_pack *pack, const char *name, const void *code, size_t size)
{
	static const uint8_t padding[INSTRUCTION_SIZE];
	g_autofree char *line = g_strdelimit(g_strdup(name), "\r\n", ' ');
	unsigned offset = pack->bytes->len;

	g_string_append_printf(pack->symbols, "%x %zx %s\n", offset, size, line);
	g_byte_array_append(pack->bytes, code, (unsigned)size);
	g_byte_array_append(pack->bytes, padding, -pack->bytes->len % INSTRUCTION_SIZE);
	return offset;
}

int64_t code_pack_write(const struct code_pack *pack, struct history_writer *writer,
			const struct stage *stage, struct history_image model, GError **error)
{
	g_autofree char *content =
		stage_add_image(stage, pack->bytes->data, pack->bytes->len, error);
	g_autofree char *symbols =
		content ? stage_add_image(stage, pack->symbols->str, pack->symbols->len, error)
			: NULL;

	model.content = content;
	model.symbols = symbols;
	model.symbols_format = "perfmap";
	return symbols ? history_add_image(writer, &model, error) : 0;
}
