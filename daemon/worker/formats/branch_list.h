/* simpleperf's branch list: how often each run of branch outcomes followed each address. */
#pragma once

#include "daemon/worker/formats/branch_list.pb-c.h"

#define BRANCH_LIST_MAGIC "simpleperf:EtmBranchList"
/* The older form is one message, whose first field is the magic. */
#define BRANCH_LIST_BARE_START "\x0a\x18" BRANCH_LIST_MAGIC
#define BRANCH_LIST_ID_DIGITS 40

/* session.source of a session that was imported from one. */
#define BRANCH_LIST_SOURCE "branch-list"
