/* SPDX-License-Identifier: Apache-2.0 */
/* Tracks the offset between CUPTI's clock and CLOCK_MONOTONIC. CUPTI's clock is the wall clock, so
 * the offset is normally constant, and is then kept exactly so. A drift is followed in straight
 * pieces between knots. After a step nothing more is converted, because CUPTI fits the GPU's times
 * to the wall clock itself, and how far the step reaches into those is unknown. */
#include "cupti/clock.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "core/clock.h"
#include "cupti/library.h"

enum { MOST_KNOTS = 8192, READINGS = 4, TOLERANCE_NS = 500, WIDEST_NS = 20000 };
/* NTP slews by 500 ppm at most. */
enum { STEP_NS = 50000, DRIFT_DIVISOR = 1000 };
enum { MILLISECOND_NS = 1000000, RATE_INTERVAL_NS = 500000 };
/* A clock that counts from boot is decades away from the wall clock. */
#define YEAR_NS (UINT64_C(365) * 24 * 3600 * 1000000000)

struct offset_reading {
    int64_t cupti_ns, offset_ns, error_ns;
};

static struct offset_reading knots[MOST_KNOTS], last;
static size_t knot_count;
static bool is_aligned, has_forgotten, has_changed_rate;
static uint64_t start_ns, jump_from_ns, jump_to_ns;

/* Reads CUPTI's clock between two readings of the host's, and keeps the tightest of a few tries. */
static bool read_offset(struct offset_reading *best) {
    best->error_ns = INT64_MAX;
    for (int reading = 0; reading < READINGS; reading++) {
        uint64_t cupti_ns = 0, before = xp_now_ns();
        CUptiResult result = xp_cupti.GetTimestamp(&cupti_ns);
        int64_t half = (int64_t)(xp_now_ns() - before + 1) / 2;
        if (result == CUPTI_SUCCESS && cupti_ns && half < best->error_ns)
            *best = (struct offset_reading){(int64_t)cupti_ns, (int64_t)(before - cupti_ns) + half,
                                            half};
    }
    return best->error_ns != INT64_MAX;
}

static uint64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static uint64_t distance(uint64_t a, uint64_t b) {
    return a > b ? a - b : b - a;
}

/* Reads CUPTI's clock into `cupti_ns`, or 0 on failure. Returns whether it is CLOCK_MONOTONIC_RAW,
 * which CUPTI uses under WSL. */
static bool reads_as_raw(uint64_t *cupti_ns) {
    uint64_t raw_before = read_clock(CLOCK_MONOTONIC_RAW);
    if (xp_cupti.GetTimestamp(cupti_ns) != CUPTI_SUCCESS)
        *cupti_ns = 0;
    return *cupti_ns + MILLISECOND_NS >= raw_before &&
           *cupti_ns <= read_clock(CLOCK_MONOTONIC_RAW) + MILLISECOND_NS;
}

bool xp_clock_is_foreign(void) {
    uint64_t cupti_ns = 0;
    return !reads_as_raw(&cupti_ns) && cupti_ns &&
           distance(cupti_ns, read_clock(CLOCK_REALTIME)) > YEAR_NS;
}

/* Says whether the offset changes quickly over a short sleep. A time daemon is never the cause,
 * since it slews the wall clock and CLOCK_MONOTONIC alike. */
static bool drifts_over_an_interval(void) {
    struct offset_reading first, second;
    uint64_t began_ns = xp_now_ns();
    if (!read_offset(&first))
        return false;
    nanosleep(&(struct timespec){.tv_nsec = RATE_INTERVAL_NS}, NULL);
    if (!read_offset(&second))
        return false;
    int64_t most_drift = TOLERANCE_NS + (int64_t)(xp_now_ns() - began_ns) / DRIFT_DIVISOR;
    return llabs(second.offset_ns - first.offset_ns) >
           most_drift + first.error_ns + second.error_ns;
}

bool xp_clock_has_foreign_rate(void) {
    uint64_t cupti_ns = 0;
    /* A step may fall into one interval, but not into two. */
    return !reads_as_raw(&cupti_ns) && drifts_over_an_interval() && drifts_over_an_interval();
}

bool xp_clock_has_changed_rate(void) {
    return xp_load(&has_changed_rate, RELAXED);
}

bool xp_clock_is_foreign_time(uint64_t ns) {
    return has_changed_rate || (knot_count && distance(ns, (uint64_t)last.cupti_ns) > YEAR_NS);
}

static void add_knot(struct offset_reading knot) {
    if (knot_count && knot.cupti_ns <= knots[knot_count - 1].cupti_ns)
        return;
    if (knot_count == MOST_KNOTS) {
        knot_count /= 2;
        memmove(knots, knots + knot_count, sizeof(knots) / 2);
        has_forgotten = true;
    }
    knots[knot_count++] = knot;
}

static void admit_error(struct xp_cuda_status *status, int64_t error_ns) {
    if ((uint64_t)error_ns > status->clock_error_ns)
        xp_store(&status->clock_error_ns, (uint64_t)error_ns, RELAXED);
}

void xp_clock_start(struct xp_cuda_status *status) {
    has_forgotten = false;
    xp_store(&has_changed_rate, false, RELAXED);
    knot_count = start_ns = jump_from_ns = jump_to_ns = 0;
    if (!(is_aligned = read_offset(&last))) {
        status->clock = XP_CLOCK_UNREADABLE;
        return;
    }
    start_ns = (uint64_t)last.cupti_ns;
    add_knot(last);
    admit_error(status, last.error_ns + TOLERANCE_NS);
}

void xp_clock_update(struct xp_cuda_status *status) {
    struct offset_reading now;
    if (!knot_count || has_changed_rate || !read_offset(&now) || xp_clock_is_foreign())
        return;
    int64_t change = now.offset_ns - last.offset_ns, blur = now.error_ns + last.error_ns;
    int64_t elapsed = now.cupti_ns - last.cupti_ns + change,
            offset = knots[knot_count - 1].offset_ns;
    if (llabs(change) > STEP_NS + blur + elapsed / DRIFT_DIVISOR) {
        /* A clock that counts something else looks like one that is stepped at every reading. */
        if (xp_clock_has_foreign_rate()) {
            xp_store(&has_changed_rate, true, RELAXED);
            return;
        }
        is_aligned = false;
        status->clock = XP_CLOCK_STEPPED;
        if (change > 0) {
            start_ns = 0;
        } else {
            jump_from_ns = (uint64_t)(now.cupti_ns + change);
            jump_to_ns = (uint64_t)(last.cupti_ns - change);
        }
    } else if (now.error_ns > WIDEST_NS) {
        return;
    } else if (is_aligned) {
        bool has_drifted = llabs(now.offset_ns - offset) > now.error_ns + TOLERANCE_NS;
        if (has_drifted) {
            add_knot((struct offset_reading){last.cupti_ns, offset, 0});
            add_knot(now);
        }
        admit_error(status, 2 * now.error_ns + TOLERANCE_NS + (has_drifted ? llabs(change) : 0));
    }
    last = now;
}

bool xp_clock_convert(uint64_t *ns) {
    int64_t time = (int64_t)*ns;
    if (!is_aligned || (has_forgotten && time < knots[0].cupti_ns))
        return false;
    size_t low = 0, high = knot_count - 1;
    if (time >= knots[high].cupti_ns)
        low = high;
    while (low + 1 < high) {
        size_t middle = (low + high) / 2;
        if (knots[middle].cupti_ns <= time)
            low = middle;
        else
            high = middle;
    }
    int64_t offset = knots[low].offset_ns;
    if (low < high && time > knots[low].cupti_ns) {
        double share = (double)(time - knots[low].cupti_ns) /
                       (double)(knots[high].cupti_ns - knots[low].cupti_ns);
        offset += (int64_t)(share * (double)(knots[high].offset_ns - offset));
    }
    *ns += (uint64_t)offset;
    return true;
}

bool xp_clock_is_before_start(uint64_t ns) {
    return ns < start_ns;
}

bool xp_clock_jumps_within(uint64_t first_ns, uint64_t end_ns) {
    return first_ns <= jump_from_ns && end_ns >= jump_to_ns;
}
