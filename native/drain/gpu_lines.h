/* SPDX-License-Identifier: Apache-2.0 */
/* A GPU activity as lines of JSON, and what Python has said of each name and place. */
#ifndef XPROBE_GPU_LINES_H
#define XPROBE_GPU_LINES_H

#include "agent_drain.h"
#include "chunks.h"

struct gpu_shape {
    struct gpu_shape *next;
    uint64_t hash;
    uint32_t verdict;
    uint32_t name_size;
    char name[]; /* as JSON */
};

enum { GPU_SHAPE_BUCKETS = 1 << 14 };

struct gpu_shapes {
    struct gpu_shape *buckets[GPU_SHAPE_BUCKETS];
    size_t bytes;
};

/* NULL if out of memory. It is good until the next call. */
const struct gpu_shape *gpu_shape_of(struct gpu_shapes *shapes, struct chunks *chunks,
                                     const struct happening *happening, xp_describe *describe);
void gpu_shapes_deinit(struct gpu_shapes *shapes);

struct gpu_line {
    const struct happening *happening;
    const struct gpu_shape *shape;
    bool is_end;
    int64_t start_ns;
    uint32_t pid;
    uint32_t tid;
    uint64_t span_id;
};

char *gpu_write_line(char *out, const struct gpu_line *line);

#endif
