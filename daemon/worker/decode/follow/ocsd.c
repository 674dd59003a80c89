#include "daemon/worker/decode/follow/ocsd.h"

#include "daemon/worker/decode/guard.h"

/* A tree of one source takes any valid id, and some units have none. */
#define TRACE_ID 0x10
#define IDR1_VERSION_SHIFT 4
#define IDR2_TRACES_WAITS (1U << 31)
#define VERSION_4_3 0x43
#define VERSION_ETE_1_3 0x53
#define CACHE_PAGE_SIZE 256
#define CACHE_PAGES 16

__thread volatile enum blame guard_blame;

const uint8_t ocsd_async[ASYNC_SIZE] = { [ASYNC_SIZE - 1] = 0x80 };

/* OpenCSD's lists of trees and decoders have no lock. */
static GMutex lock;

/* Structures and enumerations change from one minor version to the next, but the soname does not.
 */
bool ocsd_check_library(GError **error)
{
	return ocsd_get_version() >> 8 == OCSD_VER_NUM >> 8 ||
	       fail(error,
		    "this Backtrail was built for OpenCSD %s, but %s is installed; rebuild it",
		    OCSD_VER_STRING, ocsd_get_version_str());
}

/* ETE keeps its minor in TRCDEVARCH. */
uint32_t unit_version(const struct raw_unit *unit)
{
	if (unit->ete)
		return (unit->devarch >> 12 & 15) << 4 | (unit->devarch >> 16 & 15);
	return unit->idr1 >> IDR1_VERSION_SHIFT & 0xff;
}

bool unit_traces_waits(const struct raw_unit *unit)
{
	return unit->idr2 & IDR2_TRACES_WAITS && unit_version(unit) >= VERSION_4_3;
}

bool unit_has_instrumentation(const struct raw_unit *unit)
{
	return unit_version(unit) >= VERSION_ETE_1_3;
}

static ocsd_etmv4_cfg etmv4_configuration(const struct raw_unit *unit)
{
	bool a_profile = unit->profile != 'M' && unit->profile != 'R';

	return (ocsd_etmv4_cfg){
		.reg_idr0 = unit->idr0,
		.reg_idr1 = (unit->idr1 & ~(0xffU << IDR1_VERSION_SHIFT)) |
			    unit_version(unit) << IDR1_VERSION_SHIFT,
		.reg_idr2 = unit->idr2,
		.reg_idr8 = unit->idr8,
		.reg_configr = unit->configr,
		.reg_traceidr = TRACE_ID,
		/* The newest: a core never runs a branch that it does not have. */
		.arch_ver = a_profile ? ARCH_AA64 : ARCH_V8,
		.core_prof = a_profile		    ? profile_CortexA
			     : unit->profile == 'M' ? profile_CortexM
						    : profile_CortexR,
	};
}

bool ocsd_same_configuration(const struct raw_unit *a, const struct raw_unit *b)
{
	return a->ete == b->ete && a->profile == b->profile && a->configr == b->configr &&
	       a->idr0 == b->idr0 && a->idr1 == b->idr1 && a->idr2 == b->idr2 &&
	       a->idr8 == b->idr8 && a->devarch == b->devarch;
}

/* The default logger keeps the last error in a global, which threads would race for. */
static dcd_tree_handle_t new_tree(void)
{
	static bool logger_is_off;

	if (!logger_is_off)
		ocsd_def_errlog_init(OCSD_ERR_SEV_NONE, 0);
	logger_is_off = true;
	return ocsd_create_dcd_tree(OCSD_TRC_SRC_SINGLE, 0);
}

/* Packet callbacks cannot be attached to an ETE decoder, but the ETMv4 one parses ETE too. */
dcd_tree_handle_t ocsd_packet_tree(const struct raw_unit *unit, ocsd_c_api_cb_types kind,
				   void *callback, void *context)
{
	HOLD(&lock);
	const ocsd_etmv4_cfg configuration = etmv4_configuration(unit);
	dcd_tree_handle_t tree = new_tree();
	unsigned char id;

	if (tree && (ocsd_dt_create_decoder(tree, OCSD_BUILTIN_DCD_ETMV4I,
					    OCSD_CREATE_FLG_PACKET_PROC, &configuration, &id) ||
		     ocsd_dt_attach_packet_callback(tree, id, kind, callback, context)))
		g_clear_pointer(&tree, ocsd_destroy_dcd_tree);
	return tree;
}

static ocsd_err_t create_full_decoder(dcd_tree_handle_t tree, const struct raw_unit *unit)
{
	const ocsd_etmv4_cfg etmv4 = etmv4_configuration(unit);
	const ocsd_ete_cfg ete = {
		.reg_idr0 = unit->idr0,
		.reg_idr1 = unit->idr1,
		.reg_idr2 = unit->idr2,
		.reg_idr8 = unit->idr8,
		.reg_devarch = unit->devarch,
		.reg_configr = unit->configr,
		.reg_traceidr = TRACE_ID,
		.arch_ver = etmv4.arch_ver,
		.core_prof = etmv4.core_prof,
	};
	unsigned char id;

	if (unit->ete)
		return ocsd_dt_create_decoder(tree, OCSD_BUILTIN_DCD_ETE,
					      OCSD_CREATE_FLG_FULL_DECODER, &ete, &id);
	return ocsd_dt_create_decoder(tree, OCSD_BUILTIN_DCD_ETMV4I, OCSD_CREATE_FLG_FULL_DECODER,
				      &etmv4, &id);
}

/* Cached code outlives a change of mapping, so keep the pages as small as 1.3.3 has them. */
static ocsd_err_t limit_cache(UNUSED dcd_tree_handle_t tree)
{
#if OCSD_VER_NUM >= 0x010503
	return ocsd_dt_set_mem_acc_cacheing(tree, true, CACHE_PAGE_SIZE, CACHE_PAGES);
#else
	return OCSD_OK;
#endif
}

dcd_tree_handle_t ocsd_full_tree(const struct raw_unit *unit, FnTraceElemIn on_element,
				 Fn_MemAcc_CB read_memory, void *context)
{
	HOLD(&lock);
	dcd_tree_handle_t tree = new_tree();

	if (tree && (create_full_decoder(tree, unit) ||
		     ocsd_dt_set_gen_elem_outfn(tree, on_element, context) ||
		     ocsd_dt_add_callback_mem_acc(tree, 0, UINT64_MAX, OCSD_MEM_SPACE_ANY,
						  read_memory, context) ||
		     limit_cache(tree)))
		g_clear_pointer(&tree, ocsd_destroy_dcd_tree);
	return tree;
}

void ocsd_tree_free(dcd_tree_handle_t tree)
{
	HOLD(&lock);

	if (tree)
		ocsd_destroy_dcd_tree(tree);
}

void ocsd_feed(dcd_tree_handle_t tree, const uint8_t *bytes, uint32_t from, uint32_t until,
	       ocsd_error_fn *on_error, void *context)
{
	while (from < until) {
		BLAME(BLAME_OPENCSD);
		uint32_t used = 0;
		ocsd_datapath_resp_t response = ocsd_dt_process_data(
			tree, OCSD_OP_DATA, from, until - from, bytes + from, &used);

		while (OCSD_DATA_RESP_IS_WAIT(response))
			response = ocsd_dt_process_data(tree, OCSD_OP_FLUSH, 0, 0, NULL, NULL);
		from += MAX(used, 1);
		if (OCSD_DATA_RESP_IS_FATAL(response)) {
			ocsd_reset(tree);
			if (on_error)
				on_error(context, from - 1, response == OCSD_RESP_FATAL_SYS_ERR);
		}
	}
}

void ocsd_end(dcd_tree_handle_t tree)
{
	BLAME(BLAME_OPENCSD);

	ocsd_dt_process_data(tree, OCSD_OP_EOT, 0, 0, NULL, NULL);
}

void ocsd_reset(dcd_tree_handle_t tree)
{
	BLAME(BLAME_OPENCSD);

	ocsd_dt_process_data(tree, OCSD_OP_RESET, 0, 0, NULL, NULL);
}
