/* Turns the kernel's reports into the events of signal rules.
 *
 * A handled fault fires nothing yet: the rings are frozen provisionally, and the fault is
 * remembered. If its process soon dies or exits with an error, the event is the fault, not the end.
 */
#pragma once

#include "daemon/trigger/gate.h"

struct crashes;

/* These run on the setup thread. */

struct crashes *crashes_new(struct gate *gate);
void crashes_free(struct crashes *crashes);

/* Have the kernel report, unless it already does. */
bool crashes_start(struct crashes *crashes, GError **error);
/* After crashes_start(): give @rule the events of its signals that dump core. */
void crashes_subscribe(struct crashes *crashes, struct rule *rule);
void crashes_unsubscribe(struct crashes *crashes, struct rule *rule);
