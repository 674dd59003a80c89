/* The parts of a perf.data file that the kernel's headers do not describe. All are little-endian.
 */
#pragma once

#include <linux/perf_event.h>
#include <stdint.h>

#define PERF_MAGIC "PERFILE2"
#define PERF_PIPE_HEADER_SIZE 16
#define PERF_FEATURE_BITS 256

struct perf_section {
	uint64_t offset, size;
};

struct perf_header {
	char magic[8];
	uint64_t size, attr_size;
	struct perf_section attrs, data, event_types;
	uint64_t features[PERF_FEATURE_BITS / 64];
};

enum perf_feature {
	FEATURE_BUILD_ID = 2,
	FEATURE_HOSTNAME = 3,
	FEATURE_ARCH = 6,
	FEATURE_CPUID = 9,
	FEATURE_AUXTRACE = 18,
	FEATURE_PMU_CAPS = 31,
	FEATURE_BRANCH_LIST = 133, /* simpleperf's */
};

/* Records that perf itself writes. They end with no sample id. */
enum perf_tool_record {
	RECORD_FIRST_OF_TOOL = 64,
	RECORD_ATTR = 64,
	RECORD_TRACING_DATA = 66,
	RECORD_BUILD_ID = 67,
	RECORD_FINISHED_ROUND = 68,
	RECORD_ID_INDEX = 69,
	RECORD_AUXTRACE_INFO = 70,
	RECORD_AUXTRACE = 71,
	RECORD_TIME_CONV = 79,
	RECORD_FEATURE = 80,
	RECORD_COMPRESSED = 81,
	RECORD_COMPRESSED_PADDED = 83,
	RECORD_FIRST_OF_SIMPLEPERF = 32768, /* `misc` holds the high half of their size */
};

/* The trace follows, and is not counted in the record's size. */
struct perf_auxtrace {
	uint64_t size, offset, reference;
	int32_t index, tid, cpu, reserved;
};

struct perf_aux {
	uint64_t offset, size, flags;
};

struct perf_time_conv {
	uint64_t shift, mult, zero;
	uint64_t cycles, mask; /* from here on, only in newer files */
	uint8_t has_zero, is_short, reserved[6];
};

struct perf_id_entry {
	uint64_t id, index;
	int64_t cpu, tid;
};

/* The path follows. */
struct perf_build_id {
	int32_t pid;
	uint8_t bytes[20], size, reserved[3];
};
#define BUILD_ID_HAS_SIZE 0x8000 /* in `misc` */

#define AUXTRACE_TYPE_CORESIGHT 3
#define AUXTRACE_TYPE_SPE 4
#define MAGIC_ETMV3 UINT64_C(0x3030303030303030)
#define MAGIC_ETMV4 UINT64_C(0x4040404040404040)
#define MAGIC_ETE UINT64_C(0x5050505050505050)

/* A CPU's words in AUXTRACE_INFO. ETMv4 has no DEVARCH; the timestamp's source comes last. */
enum perf_unit_word {
	WORD_CONFIGR,
	WORD_TRACEIDR,
	WORD_IDR0,
	WORD_IDR1,
	WORD_IDR2,
	WORD_IDR8,
	WORD_AUTHSTATUS,
	WORD_DEVARCH,
};
#define TS_SOURCE_VIRTUAL 1

#define FRAME_SIZE 16

/* Where our own export puts code that was never a file, as NAME_ID, or NAME_ID.ko for the kernel's.
 */
#define MADE_UP_DIRECTORY "/backtrail"
