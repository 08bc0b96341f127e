/* SPDX-License-Identifier: Apache-2.0 */
/* Caches what Python has decided about each GPU activity's name, kind, device and stream. */
#ifndef XPROBE_GPU_NAMES_H
#define XPROBE_GPU_NAMES_H

#include "agent_options.h"
#include "chunks.h"

struct gpu_name {
    struct gpu_name *next;
    uint64_t hash;
    uint32_t selection;
    uint32_t size;
    char escaped[]; /* A kernel's name is long, so it is made a JSON string only once. */
};

enum { GPU_NAME_BUCKETS = 1 << 14 };

struct gpu_names {
    struct gpu_name *buckets[GPU_NAME_BUCKETS];
    size_t bytes;
};

/* Returns an activity's selection and the name to show, which are valid until the next call.
 * Returns NULL if there is no memory. */
const struct gpu_name *gpu_name_of(struct gpu_names *names, struct chunks *chunks,
                                   const struct item *item, xp_match_gpu *match);
void gpu_names_deinit(struct gpu_names *names);

#endif
