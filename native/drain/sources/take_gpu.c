/* SPDX-License-Identifier: Apache-2.0 */
#include "take_gpu.h"

/* No known cause of a migration, or access of a fault, has a larger code. */
enum { LARGEST_CODE = 7 };

/* Returns the direction with which a copy's name ends, as in "Memcpy HtoD", or else nothing. */
static struct xp_chars direction_of(const struct item *item) {
    enum { LENGTH = 4 };
    struct xp_chars name = item->name;
    bool is_copy = item->gpu->kind == XP_GPU_MEMCPY || item->gpu->kind == XP_GPU_MIGRATION;
    if (is_copy && name.size > LENGTH + 1 && name.start[name.size - LENGTH - 1] == ' ')
        return (struct xp_chars){name.start + name.size - LENGTH, LENGTH};
    return (struct xp_chars){"", 0};
}

/* Returns the key of an activity's templates, but for the phase. */
static struct xp_template_key key_of(const struct xp_gpu_record *record, bool is_name_cut) {
    const struct xp_gpu *gpu = &record->gpu;
    struct xp_template_key key = {.entry_type = XP_ENTRY_GPU, .subtype = (__u8)gpu->kind};
    if ((gpu->kind == XP_GPU_MIGRATION || gpu->kind == XP_GPU_FAULT) && gpu->code <= LARGEST_CODE)
        key.code = (__u8)gpu->code;
    if (is_name_cut)
        key.parts |= XP_WITH_CUT_NAME;
    if (!gpu->is_aligned)
        key.parts |= XP_WITH_OWN_CLOCK;
    if (record->correlation_id)
        key.parts |= XP_WITH_CORRELATION_ID;
    if (gpu->device != XP_NO_PLACE)
        key.parts |= XP_WITH_DEVICE;
    if (gpu->stream != XP_NO_PLACE)
        key.parts |= XP_WITH_STREAM;
    if (record->direction.size)
        key.parts |= XP_WITH_DIRECTION;
    if (gpu->has_peers)
        key.parts |= XP_WITH_PEERS;
    if (gpu->graph || gpu->node)
        key.parts |= XP_WITH_GRAPH;
    if (gpu->kind == XP_GPU_MEMCPY && gpu->code > 1)
        key.parts |= XP_WITH_COPIES;
    return key;
}

void take_gpu(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_gpu *gpu = item->gpu;
    const struct gpu_name *name =
        gpu_name_of(&drain->gpu_names, &drain->chunks, item, drain->callbacks.match_gpu);
    if (!name) {
        drain->ends_of_dropped += 2;
        return;
    }
    if (!name->selection)
        return;
    struct xp_gpu_record record = {
        .head = {(int64_t)item->entry.ts_ns, ++drain->last_span_id, drain->options.pid, 0},
        .escaped_name = {name->escaped, name->size},
        .direction = direction_of(item),
        .correlation_id = item->entry.id,
        .gpu = *gpu,
    };
    if (gpu->is_aligned)
        record.head.ts_ns -= drain->options.clock_offset_ns;
    if (gpu->tid)
        record.head.tid =
            tid_to_write(drain, XP_MOST_THREADS + gpu->tid % XP_MOST_THREADS, gpu->tid);
    bool is_name_cut = item->entry.flags & XP_NAME_IS_CUT;
    if (is_name_cut)
        drain->names_cut++;

    struct xp_template_key key = key_of(&record, is_name_cut);
    bool is_instant = gpu->kind == XP_GPU_CPU_FAULT;
    key.phase = XP_PHASE_BEGIN;
    if (!is_instant && should_write(drain, name->selection, key.phase))
        write_event(drain, key, name->selection, &record, sizeof(record));
    key.phase = is_instant ? XP_PHASE_INSTANT : XP_PHASE_END;
    record.head.ts_ns += (int64_t)gpu->duration_ns;
    if (should_write(drain, name->selection, key.phase))
        write_event(drain, key, name->selection, &record, sizeof(record));
}
