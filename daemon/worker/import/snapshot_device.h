/* A core or a trace source of an Arm snapshot directory, as its own INI file describes it. */
#pragma once

#include "common/store/raw.h"

/* Memory that was saved to a file. */
struct dump {
	char *file; /* as the snapshot names it */
	uint64_t address, offset;
	uint64_t length; /* 0: the rest of the file */
};

enum device_kind {
	DEVICE_OTHER, /* such as STM and ITM, which trace no instructions */
	DEVICE_CORE,
	DEVICE_SOURCE,
	DEVICE_OLD_SOURCE, /* ETMv3 or PTM */
};

struct device {
	enum device_kind kind;
	char *name, *type, *location;
	GArray *dumps;
	struct raw_unit registers; /* of a DEVICE_SOURCE */
	bool has_trace_id;
};

struct device *device_read(const char *directory, const char *file_name, GError **error);
void device_free(struct device *device);
DEFINE_AUTO(device)

/* 'A', 'R' or 'M' */
char device_profile(const struct device *core);
