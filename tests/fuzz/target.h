/* The fuzz targets. Each takes one input, works in the current directory, and aborts on a fault. */
#pragma once

#include "common/history/writer.h"
#include "common/store/raw.h"
#include "daemon/worker/decode/decode.h"

struct input {
	const uint8_t *bytes;
	size_t size;
};

typedef void target_fn(struct input input);
target_fn fuzz_perf, fuzz_snapshot, fuzz_bundle, fuzz_branch_list, fuzz_sideband, fuzz_jit,
	fuzz_call_chunk, fuzz_config, fuzz_follower, fuzz_spe, fuzz_scanner;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* These take from the front of @input. Where it runs out they give less, or zeros. */
struct input input_take(struct input *input, size_t size);
uint64_t input_number(struct input *input, size_t size);
/* Up to the next form feed, which is dropped. */
struct input input_part(struct input *input);

void write_file(const char *name, struct input content);

/* A new session in a store of its own, which goes with it. */
struct draft_session {
	struct store *store;
	struct stage *stage;
	sqlite3 *raw;
};

struct draft_session *draft_session_new(void);
void draft_session_free(struct draft_session *draft);
DEFINE_AUTO(draft_session)

/* Finish the raw file, and decode it in this process. */
bool draft_session_decode(struct draft_session *draft, enum engine engine, GError **error);

/* Load the history in @raw, and ask it about the threads and addresses that its changes name. */
void question_history(sqlite3 *raw);
