/* OpenCSD's decode trees, made safely from any thread. */
#pragma once

#include <opencsd/c_api/opencsd_c_api.h>

#include "common/store/raw.h"

/* Fails unless the library that was loaded fits the headers that we were built with. */
bool ocsd_check_library(GError **error);

/* Trees for one unit's unframed bytes. They return NULL if OpenCSD refuses its configuration. */
dcd_tree_handle_t ocsd_packet_tree(const struct raw_unit *unit, ocsd_c_api_cb_types kind,
				   void *callback, void *context);
dcd_tree_handle_t ocsd_full_tree(const struct raw_unit *unit, FnTraceElemIn on_element,
				 Fn_MemAcc_CB read_memory, void *context);
void ocsd_tree_free(dcd_tree_handle_t tree);

/* Can one tree serve both units? */
bool ocsd_same_configuration(const struct raw_unit *a, const struct raw_unit *b);

/* @own_fault: OpenCSD failed, as for want of memory, and the bytes may be sound. */
typedef void ocsd_error_fn(void *context, uint32_t offset, bool own_fault);

/* Feed bytes [@from, @until) of @bytes. After a fatal error it resets the tree, calls @on_error if
 * that is not NULL, and goes on.
 */
void ocsd_feed(dcd_tree_handle_t tree, const uint8_t *bytes, uint32_t from, uint32_t until,
	       ocsd_error_fn *on_error, void *context);
void ocsd_end(dcd_tree_handle_t tree);
void ocsd_reset(dcd_tree_handle_t tree);

/* Major and minor, a hexadecimal digit each. ETE is major 5. */
uint32_t unit_version(const struct raw_unit *unit);
/* Do WFI and WFE take an atom in this unit's trace? */
bool unit_traces_waits(const struct raw_unit *unit);
/* May the trace hold FEAT_ITE's packets? */
bool unit_has_instrumentation(const struct raw_unit *unit);

#define ASYNC_SIZE 12
extern const uint8_t ocsd_async[ASYNC_SIZE];

#define CONFIGR_CYCLE_COUNTS (1U << 4)
#define CONFIGR_CONTEXT_ID (1U << 6)
#define CONFIGR_VMID (1U << 7)
#define CONFIGR_CONDITIONALS (7U << 8)
#define CONFIGR_TIMESTAMPS (1U << 11)
#define CONFIGR_RETURN_STACK (1U << 12)
#define CONFIGR_Q_ELEMENTS (3U << 13)
#define CONFIGR_VMID_IS_CONTEXT_ID (1U << 15)
#define CONFIGR_DATA (3U << 16 | 3U << 1)

/* Was this traced under a kernel at EL2, with its thread ids? */
static inline bool unit_has_tid_in_vmid(const struct raw_unit *unit)
{
	return unit->configr & CONFIGR_VMID && unit->configr & CONFIGR_VMID_IS_CONTEXT_ID;
}
