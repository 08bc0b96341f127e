/* SPDX-License-Identifier: Apache-2.0 */
/* Reads CUPTI's activity records into the agent's own form. */
#ifndef XPROBE_AGENT_CUPTI_RECORDS_H
#define XPROBE_AGENT_CUPTI_RECORDS_H

#include "cupti/library.h"

struct xp_activity {
    struct xp_gpu gpu;
    const char *name;
    uint64_t start_ns, end_ns;
    uint32_t correlation_id;
};

/* Fills in `activity`. Returns false for a kind of record that the agent does not read. */
bool xp_read_activity(const CUpti_Activity *record, struct xp_activity *activity);
/* Says whether the activity is a call that launches a graph, or work inside a graph. */
bool xp_is_of_graph(const struct xp_activity *activity);

#endif
