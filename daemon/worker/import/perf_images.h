/* The rows of `images` for what a perf.data maps. Finding the files is left to the decoder. */
#pragma once

#include "common/history/sideband.h"
#include "common/history/writer.h"
#include "daemon/worker/import/perf_file.h"

#define KERNEL_IMAGE_PATH "[kernel.kallsyms]"

struct perf_images;

/* Reads the build ids that @file lists at its end. */
struct perf_images *perf_images_new(const struct perf_file *file, struct history_writer *writer);
void perf_images_free(struct perf_images *images);
DEFINE_AUTO(perf_images)

/* Take a build id record, which the pipe form has among the others. */
void perf_images_add_build_id(struct perf_images *images, uint16_t misc, struct file_cursor body);

/* The image that a SIDEBAND_MAP or a SIDEBAND_KSYMBOL maps, or 0 on failure. */
int64_t perf_images_find(struct perf_images *images, enum sideband_type type,
			 const struct sideband *map, GError **error);

/* Hexadecimal, or NULL for zeros. With @padded, zeros that fill a short id to 20 bytes are cut. */
char *build_id_text(const uint8_t *bytes, size_t size, bool padded);
