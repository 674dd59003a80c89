/* Decoding a session again, for views and exports that need single ranges or packets. ID.db keeps
 * none. A replay gives exactly the ranges that the session was made from.
 */
#pragma once

#include "common/store.h"
#include "daemon/worker/symbols/symbols.h"

struct replay;

struct replay_image {
	int64_t id;
	const char *kind, *path, *build_id;
	const char *file; /* its copy in the store */
	const uint8_t *bytes;
	uint64_t size;
	struct symbols *symbols;
};

/* What the last instruction of a range is. */
enum ending {
	ENDING_NONE,	/* no branch: an exception came next, or the code ended */
	ENDING_BARRIER, /* ISB, WFI, WFE or TSTART, which the trace treats as branches */
	ENDING_JUMP,
	ENDING_CALL,
	ENDING_INDIRECT_JUMP,
	ENDING_INDIRECT_CALL,
	ENDING_RETURN,
	ENDING_EXCEPTION_RETURN,
};

struct replay_range {
	uint64_t start, end; /* @end is the address after the last instruction */
	uint64_t target;     /* of ENDING_JUMP and ENDING_CALL in A64 code; else 0 */
	uint32_t instructions;
	enum ending ending;
	bool taken, a64;
	bool kernel; /* as CALL_KERNEL has it */
	const struct replay_image *image;
	uint64_t offset; /* of @start in the image */
	int64_t stream;
	int cpu, tid;		    /* -1 if unknown */
	int64_t time_ns;	    /* at its start, on the session's clock, or NO_TIME */
	uint64_t start_instruction; /* on the thread's own count; in replay_thread() only */
};

struct replay_packet {
	int64_t stream;
	uint64_t offset; /* among the stream's own bytes, without frames */
	const uint8_t *bytes;
	size_t size;
	const void *packet; /* OpenCSD's ocsd_etmv4_i_pkt */
};

/* Callbacks return false to stop, which is no failure. */
typedef bool replay_range_fn(void *context, const struct replay_range *range);
typedef bool replay_packet_fn(void *context, const struct replay_packet *packet);

struct replay *replay_open(const struct store *store, int64_t id, GError **error);
void replay_free(struct replay *replay);
DEFINE_AUTO(replay)

/* One stream's ranges or packets in order; with @stream 0, each stream's in turn. */
bool replay_stream(struct replay *replay, int64_t stream, replay_range_fn *take, void *context,
		   GError **error);
bool replay_packets(struct replay *replay, int64_t stream, replay_packet_fn *take, void *context,
		    GError **error);

/* The ranges of a row of `threads` that hold its instructions [@from, @until), in order. Only the
 * trace around them is decoded.
 */
bool replay_thread(struct replay *replay, int64_t thread_id, uint64_t from, uint64_t until,
		   replay_range_fn *take, void *context, GError **error);
