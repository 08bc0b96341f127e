/* SPDX-License-Identifier: Apache-2.0 */
#include "take_torch.h"

#include "core/hash.h"

enum { MOST_DIGITS = 18 };

static uint32_t selection_of(struct xp_agent_drain *drain, const struct xp_entry *entry,
                             struct xp_chars name) {
    uint64_t name_key = entry->text_bytes ? xp_hash(name.start, name.size) : entry->name;
    return selection_for(drain, xp_mix(xp_mix(name_key) ^ entry->type) << 1 | 1, entry, name);
}

/* Copies an entry's details out of the ring. Returns false if they are damaged. */
static bool read_details(const struct item *item, struct xp_torch_details *details) {
    if (item->values.size < sizeof(*details))
        return false;
    memcpy(details, item->values.start, sizeof(*details));
    __asm__ volatile("" ::: "memory"); /* The checks must read the copy, and not the ring. */
    return details->tid && details->tid <= INT32_MAX;
}

/* Parses a whole number of up to 18 digits. Returns false for any other text. */
static bool parse_number(struct xp_chars text, __u64 *number) {
    for (uint32_t at = 0; at < text.size; at++) {
        uint8_t digit = (uint8_t)(((const volatile char *)text.start)[at] - '0');
        if (digit > 9)
            return false;
        *number = *number * 10 + digit;
    }
    return text.size <= MOST_DIGITS;
}

/* Fills in the attributes that follow a begin's details, and returns a mask of those present. */
static uint8_t read_attributes(const struct item *item, struct xp_torch_record *record) {
    const char *at = item->values.start + sizeof(record->details);
    const char *end = item->values.start + item->values.size, *nul;
    uint8_t present = 0;
    for (int index = 0; index < XP_TORCH_ATTRIBUTES && (nul = memchr(at, 0, (size_t)(end - at)));
         index++, at = nul + 1) {
        struct xp_chars text = record->texts[index] = (struct xp_chars){at, (__u32)(nul - at)};
        bool is_text = index < XP_ATTRIBUTE_GROUP_SIZE;
        if (text.size && (is_text || parse_number(text, &record->numbers[index])))
            present |= 1 << index;
    }
    return present;
}

/* Returns the tid to write. A begin that was held may have been written by another thread. */
static uint32_t tid_of(struct xp_agent_drain *drain, const struct item *item, uint32_t own_tid) {
    bool is_writer = own_tid == item->tid;
    return tid_to_write(
        drain, is_writer ? item->thread : XP_MOST_THREADS + own_tid % XP_MOST_THREADS, own_tid);
}

void take_torch(struct xp_agent_drain *drain, const struct item *item) {
    const struct xp_entry *entry = &item->entry;
    const struct xp_agent_options *options = &drain->options;
    struct xp_template_key key = {
        .entry_type = (__u8)entry->type,
        .phase = entry->flags & XP_IS_END ? XP_PHASE_END : XP_PHASE_BEGIN,
    };
    struct xp_torch_record record = {.name = item_name(item)};
    uint32_t selection = selection_of(drain, entry, record.name);
    if (!should_write(drain, selection, key.phase))
        return;
    if (!read_details(item, &record.details)) {
        drain->chunks.damaged++;
        return;
    }
    record.head = (struct xp_event_head){
        .ts_ns = (int64_t)entry->ts_ns - options->clock_offset_ns,
        .span_id = options->first_span_id + entry->id,
        .pid = options->pid,
        .tid = tid_of(drain, item, record.details.tid),
    };
    record.hits.count = record.details.hits;
    record.hits.cost_ns = record.details.hits * options->torch_hit_cost_ns;
    if (key.phase == XP_PHASE_BEGIN && entry->type <= XP_ENTRY_TORCH_RANGE)
        record.hits.cost_ns += options->torch_lead_ns;
    if (options->torch_hit_cost_ns && are_valid_hits(record.hits))
        key.parts |= XP_WITH_HITS;
    if (entry->flags & XP_IS_ASYNC)
        key.parts |= XP_WITH_ASYNC;
    if (entry->type == XP_ENTRY_TORCH_OP && key.phase == XP_PHASE_BEGIN &&
        record.details.sequence >= 0)
        key.parts |= XP_WITH_SEQUENCE;
    if (key.phase == XP_PHASE_BEGIN)
        key.subtype = read_attributes(item, &record);
    if (key.phase == XP_PHASE_END && entry->flags & XP_NAME_IS_CUT)
        drain->names_cut++;
    write_event(drain, key, selection, &record, sizeof(record));
}
