/* SPDX-License-Identifier: Apache-2.0 */
#include "cupti/other_tools.h"

#include <time.h>

#include "cupti/clock.h"
#include "cupti/library.h"
#include "cupti/pool.h"

#define KIND(name) (UINT64_C(1) << CUPTI_ACTIVITY_KIND_##name)
/* Any tracer enables some of these. torch.profiler always enables the last two. */
#define TRACERS_KINDS                                                                              \
    (KIND(KERNEL) | KIND(CONCURRENT_KERNEL) | KIND(MEMCPY) | KIND(MEMSET) | KIND(RUNTIME) |        \
     KIND(DRIVER) | KIND(OVERHEAD) | KIND(EXTERNAL_CORRELATION))

enum { MOST_KINDS = 256, HANDOVER_NS = 10000000 };

uint64_t xp_enabled_kinds(void) {
    /* The header does not say whether the size is in bytes or in kinds. This suits both. */
    CUpti_ActivityKind kinds[MOST_KINDS] = {0};
    uint32_t size = MOST_KINDS, count = 0;
    if (!xp_cupti.ActivityGetEnabledKinds ||
        xp_cupti.ActivityGetEnabledKinds(NULL, kinds, &size, &count) != CUPTI_SUCCESS)
        return 0;
    uint64_t enabled = 0;
    for (uint32_t index = 0; index < count && index < MOST_KINDS; index++)
        if (kinds[index] < 64)
            enabled |= UINT64_C(1) << kinds[index];
    return enabled;
}

static bool has_thread_ids_other_than(CUpti_ActivityThreadIdType expected) {
    CUpti_ActivityThreadIdType type;
    return xp_cupti.GetThreadIdType && xp_cupti.GetThreadIdType(&type) == CUPTI_SUCCESS &&
           type != expected;
}

/* Says whether buffers are per thread in a CUPTI before 12.6 Update 2, where flushing those is not
 * thread-safe. In such a release they are off unless a tool has asked for them. */
static bool is_unsafe_to_flush(void) {
    uint8_t is_per_thread = 0;
    size_t size = sizeof(is_per_thread);
    return xp_cupti.version >= XP_CUPTI_12_3 && xp_cupti.version <= XP_CUPTI_12_6 &&
           xp_cupti.ActivityGetAttribute &&
           xp_cupti.ActivityGetAttribute(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, &size,
                                         &is_per_thread) == CUPTI_SUCCESS &&
           is_per_thread;
}

bool xp_other_tool_came_first(void) {
    return xp_clock_is_foreign() || xp_enabled_kinds() & TRACERS_KINDS ||
           has_thread_ids_other_than(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT) ||
           is_unsafe_to_flush() || xp_clock_has_foreign_rate();
}

bool xp_other_tool_has_come(uint64_t own_kinds) {
    return xp_clock_is_foreign() || xp_clock_has_changed_rate() ||
           xp_enabled_kinds() & TRACERS_KINDS & ~own_kinds ||
           has_thread_ids_other_than(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM) || is_unsafe_to_flush();
}

bool xp_other_tool_has_callbacks(void) {
    uint32_t traffic = xp_pool_traffic();
    if (!xp_pool_lent())
        return false;
    xp_cupti.ActivityFlushAll(0);
    if (xp_pool_traffic() != traffic)
        return false;
    /* A thread may have just been given a buffer, and not yet have entered it in CUPTI's list. */
    nanosleep(&(struct timespec){.tv_nsec = HANDOVER_NS}, NULL);
    xp_cupti.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return xp_pool_traffic() == traffic;
}
