/* Functions that become one image, with a list of symbols by offset in it: two files in the store,
 * and not two for each.
 */
#pragma once

#include "common/history/writer.h"
#include "common/store/store.h"

struct code_pack {
	GByteArray *bytes;
	GString *symbols;
};

struct code_pack *code_pack_new(void);
void code_pack_free(struct code_pack *pack);
DEFINE_AUTO(code_pack)

/* Returns the offset of the function @name in the image. */
uint64_t code_pack_add(struct code_pack *pack, const char *name, const void *code, size_t size);

/* Add the pack as an image like @model. Returns its id, or 0 on failure. */
int64_t code_pack_write(const struct code_pack *pack, struct history_writer *writer,
			const struct stage *stage, struct history_image model, GError **error);
