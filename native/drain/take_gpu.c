/* SPDX-License-Identifier: Apache-2.0 */
/* Filters a GPU entry, and writes its ends into the batch. */
#include "agent_state.h"

void take_gpu(struct xp_agent_drain *drain, const struct happening *happening) {
    struct xp_agent_batch *batch = drain->batch;
    const struct xp_gpu *gpu = happening->gpu;
    const struct gpu_shape *shape =
        gpu_shape_of(&drain->gpu_shapes, &drain->chunks, happening, drain->describe);
    drain->ends_of_dropped += shape ? 0 : 2;
    if (!shape || !shape->verdict)
        return;
    struct gpu_line line = {
        .happening = happening,
        .shape = shape,
        .start_ns = (int64_t)happening->entry.ts_ns -
                    (gpu->is_aligned ? drain->options.clock_offset_ns : 0),
        .pid = drain->options.pid,
        .tid = gpu->tid
                   ? tid_to_write(drain, XP_MOST_THREADS + gpu->tid % XP_MOST_THREADS, gpu->tid)
                   : 0,
        .span_id = ++drain->last_span_id,
    };
    drain->names_cut += !!(happening->entry.flags & XP_NAME_IS_CUT);
    note_shape(drain, GPU_SHAPES + (gpu->kind << 3 | !gpu->is_aligned << 2 | !gpu->node << 1 |
                                    !gpu->has_peers));
    for (int end = 0; end < 2 && has_room(batch); end++) {
        line.is_end = end;
        if (shape->verdict & (end ? XP_TAKE_END : XP_TAKE_BEGIN)) {
            batch->bytes =
                (uint64_t)(gpu_write_line(drain->lines + batch->bytes, &line) - drain->lines);
            batch->events++;
            batch->samples += !!(shape->verdict & (end ? XP_COUNT_END : XP_COUNT_BEGIN));
        }
    }
}
