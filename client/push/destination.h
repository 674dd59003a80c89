/* ClickHouse's HTTP interface. No error that comes from here repeats a credential. */
#pragma once

#include "common/base/util.h"

struct destination;

/* Fails unless @url is http or https, with no credentials and no parameter but `database`. */
struct destination *destination_new(const char *url, int64_t timeout_ns, GError **error);
void destination_free(struct destination *destination);
DEFINE_AUTO(destination)

/* The URL in one spelling, with its port and database. */
const char *destination_name(const struct destination *destination);

bool destination_use_credentials(struct destination *destination, const char *path, GError **error);
/* Trust the authorities in this file in place of the system's. */
void destination_trust(struct destination *destination, const char *path);

/* Insert lines of JSON. On success every shard has stored its part; on failure any may have. */
bool destination_insert(struct destination *destination, const GString *rows, GError **error);
