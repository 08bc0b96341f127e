/* SPDX-License-Identifier: Apache-2.0 */
/* Records NVTX's marks and ranges. Levels and ids are kept whether or not the agent is armed. */
#include "core/entries.h"
#include "nvtx/levels.h"

/* A range's id is a count, and its upper bits identify the recording in which the range started. */
enum { EPOCH_SHIFT = 48, EPOCHS_IN_ID = 32767 };

static uint64_t last_range_id;

static uint64_t id_epoch(const struct xp_writer *writer) {
    return writer->recording->epoch % EPOCHS_IN_ID + 1;
}

static inline void read_message(struct xp_draft *draft, xp_attributes attributes) {
    int32_t type = XP_HAS_FIELD(attributes, message) ? attributes->messageType : 0;
    if (type == NVTX_MESSAGE_TYPE_ASCII) {
        draft->text = xp_text_narrow(attributes->message.ascii);
    } else if (type == NVTX_MESSAGE_TYPE_UNICODE) {
        draft->text = xp_text_wide(attributes->message.unicode);
    } else if (type == NVTX_MESSAGE_TYPE_REGISTERED) {
        draft->registered = xp_registry_get(xp_number_of(attributes->message.registered));
        if (!draft->registered && xp_registry_lacks_names())
            draft->flags |= XP_NAME_IS_LOST;
    }
}

static inline void read_details(struct xp_draft *draft, xp_attributes attributes,
                                const struct xp_recording *recording) {
    struct xp_details *details = &draft->details;
    if (XP_HAS_FIELD(attributes, category) && attributes->category) {
        struct xp_string *name = xp_registry_category(draft->domain, attributes->category);
        details->category = attributes->category;
        details->category_name = name ? xp_registry_intern(name, recording, true) : 0;
        draft->flags |= XP_HAS_DETAILS;
    }
    if (XP_HAS_FIELD(attributes, color) && attributes->colorType == NVTX_COLOR_ARGB) {
        details->color = attributes->color;
        draft->flags |= XP_HAS_DETAILS | XP_HAS_COLOR;
    }
    int32_t type = XP_HAS_FIELD(attributes, payload) ? attributes->payloadType : 0;
    if (type >= XP_PAYLOAD_UINT64 && type <= XP_PAYLOAD_FLOAT) {
        details->payload_type = (uint32_t)type;
        details->payload =
            type >= XP_PAYLOAD_UINT32 ? attributes->payload.uiValue : attributes->payload.ullValue;
        draft->flags |= XP_HAS_DETAILS;
    }
}

static bool write_event(struct xp_writer *writer, uint16_t type, uint32_t domain, uint64_t id,
                        xp_attributes attributes) {
    if (!(writer->recording->wanted & (type == XP_ENTRY_MARK ? XP_WANT_MARKS : XP_WANT_RANGES)))
        return false;
    struct xp_draft draft = {.type = type, .domain = domain, .id = id};
    if (attributes) {
        read_message(&draft, attributes);
        read_details(&draft, attributes, writer->recording);
    }
    return xp_write_named(writer, &draft);
}

static bool wants_ranges(const struct xp_writer *writer) {
    return writer->recording->wanted & XP_WANT_RANGES;
}

static void count_end_without_start(const struct xp_writer *writer) {
    if (wants_ranges(writer))
        xp_add(&writer->recording->ring->ends_without_start, 1, RELAXED);
}

void xp_nvtx_mark(nvtxDomainHandle_t domain, xp_attributes attributes) {
    if (xp_is_idle())
        return;
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    if (writer) {
        write_event(writer, XP_ENTRY_MARK, xp_number_of(domain), 0, attributes);
        xp_leave(thread);
    }
}

nvtxRangeId_t xp_nvtx_start(nvtxDomainHandle_t domain, xp_attributes attributes) {
    uint64_t id = xp_add(&last_range_id, 1, RELAXED) + 1;
    if (xp_is_idle())
        return id;
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    if (writer) {
        id |= id_epoch(writer) << EPOCH_SHIFT;
        write_event(writer, XP_ENTRY_START, xp_number_of(domain), id, attributes);
        xp_leave(thread);
    }
    return id;
}

void xp_nvtx_end(nvtxDomainHandle_t domain, nvtxRangeId_t id) {
    (void)domain; /* An id is unique across domains. */
    if (xp_is_idle())
        return;
    uint64_t ts_ns = xp_now_ns();
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    if (!writer)
        return;
    if (id >> EPOCH_SHIFT != id_epoch(writer))
        count_end_without_start(writer);
    else if (wants_ranges(writer))
        xp_write_end(writer, XP_ENTRY_END, 0, id, ts_ns);
    xp_leave(thread);
}

/* Returns the `id` of a push's or a pop's entry, as protocol.h describes it. */
static uint64_t level_id(const struct xp_stack *stack, uint32_t level) {
    return (uint64_t)stack->written << 32 | level;
}

int xp_nvtx_record_push(uint32_t domain, xp_attributes attributes) {
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    struct xp_stack *stack = thread ? xp_stack_of(thread, domain) : NULL;
    int level = xp_open_level(stack);
    if (!writer)
        return level;
    if (!stack)
        xp_count_drop();
    else if (write_event(writer, XP_ENTRY_PUSH, domain, level_id(stack, (uint32_t)level),
                         attributes))
        stack->written = (uint32_t)level + 1;
    xp_leave(thread);
    return level;
}

static void write_pop(struct xp_writer *writer, struct xp_stack *stack, uint64_t ts_ns) {
    uint32_t level = stack->depth;
    bool is_written = false;
    if (level < stack->inherited) {
        stack->inherited = level;
        count_end_without_start(writer);
    } else if (wants_ranges(writer)) {
        is_written =
            xp_write_end(writer, XP_ENTRY_POP, stack->domain, level_id(stack, level), ts_ns);
    }
    if (is_written || stack->written > level)
        stack->written = level;
}

int xp_nvtx_record_pop(uint32_t domain) {
    uint64_t ts_ns = xp_now_ns();
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    struct xp_stack *stack = thread ? xp_stack_of(thread, domain) : NULL;
    int level = xp_close_level(stack);
    if (!writer)
        return level;
    if (!stack)
        xp_count_drop();
    else if (level < 0)
        count_end_without_start(writer);
    else
        write_pop(writer, stack, ts_ns);
    xp_leave(thread);
    return level;
}
