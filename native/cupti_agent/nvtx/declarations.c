/* SPDX-License-Identifier: Apache-2.0 */
#include "nvtx/declarations.h"

#include "core/entries.h"
#include "core/recording.h"

enum { MOST_REMEMBERED = 4096 };

static struct remembered {
    struct xp_declaration declaration;
    uint32_t generation; /* 0 while free */
} remembered[MOST_REMEMBERED];
static uint32_t remembered_count;
static bool was_late;

static void write_declaration(struct xp_writer *writer, const struct xp_declaration *declaration) {
    /* The thread has lost its old name, and the new one could not be kept. */
    if (declaration->type == XP_ENTRY_THREAD_NAME && !declaration->name)
        return;
    struct xp_draft draft = {
        .type = declaration->type,
        .flags = XP_HAS_DETAILS,
        .domain = declaration->domain,
        .registered = xp_registry_get(declaration->name),
        .id = declaration->id,
        .details.category = declaration->id_type,
    };
    xp_write_named(writer, &draft);
}

static bool is_thread_name(const struct xp_declaration *declaration) {
    return declaration->type == XP_ENTRY_THREAD_NAME;
}

/* Returns the index at which to remember a declaration, or MOST_REMEMBERED if there is none. A
 * thread's new name replaces its old one. The agent does not see threads end, so when the table is
 * full another thread's name makes way. */
static uint32_t place_for(const struct xp_declaration *declaration) {
    static uint32_t victim;
    uint32_t free = remembered_count;
    for (uint32_t index = remembered_count; index-- > 0;) {
        const struct xp_declaration *known = &remembered[index].declaration;
        if (!remembered[index].generation)
            free = index;
        else if (is_thread_name(known) && is_thread_name(declaration) &&
                 known->id == declaration->id)
            return index;
    }
    if (free < MOST_REMEMBERED)
        return free;
    victim = (victim + 1) % MOST_REMEMBERED;
    return is_thread_name(&remembered[victim].declaration) ? victim : MOST_REMEMBERED;
}

static uint32_t remember(const struct xp_declaration *declaration) {
    XP_HOLD(&xp_process->names_lock);
    uint32_t index = place_for(declaration);
    if (index == MOST_REMEMBERED)
        return 0;
    remembered[index] = (struct remembered){*declaration, xp_process->generation};
    if (index == remembered_count)
        remembered_count++;
    return index + 1;
}

uint32_t xp_declare(struct xp_declaration declaration) {
    xp_process_start();
    uint32_t number = remember(&declaration);
    struct xp_thread *thread = xp_this_thread();
    struct xp_writer *writer = xp_enter(thread);
    if (writer) {
        write_declaration(writer, &declaration);
        xp_leave(thread);
    }
    return number;
}

void xp_retract(uint32_t number) {
    XP_HOLD(&xp_process->names_lock);
    if (number && number <= remembered_count &&
        remembered[number - 1].declaration.type == XP_ENTRY_RESOURCE)
        remembered[number - 1].generation = 0;
}

void xp_declare_lateness(void) {
    xp_store(&was_late, true, RELAXED);
    xp_registry_note_lack();
    const struct xp_recording *recording = xp_pin_recording();
    if (recording)
        xp_store(&recording->ring->was_late, 1, RELAXED);
    xp_unpin_recording();
}

/* Writes the remembered declarations into a new recording. Names of threads from an earlier
 * generation are skipped, since a forked child has none of its parent's threads. */
void xp_declarations_replay(const struct xp_recording *recording) {
    struct xp_writer writer = {.recording = recording};
    recording->ring->was_late = xp_load(&was_late, RELAXED);
    XP_HOLD(&xp_process->names_lock);
    for (const struct remembered *kept = remembered; kept < remembered + remembered_count; kept++)
        if (kept->generation == xp_process->generation ||
            (kept->generation && !is_thread_name(&kept->declaration)))
            write_declaration(&writer, &kept->declaration);
    xp_ring_close_chunk(&writer);
}
