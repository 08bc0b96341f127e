/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps the strings that the program registers, for the life of the process: messages, domains and
 * categories. Registering allocates and locks. Looking up does neither. */
#ifndef XPROBE_AGENT_REGISTRY_H
#define XPROBE_AGENT_REGISTRY_H

#include "core/ring.h"
#include "core/text.h"

struct xp_string {
    struct xp_string *next;
    uint64_t interned; /* epoch << 32 | its id in that recording */
    uint32_t number;
    uint32_t bytes;
    bool is_cut;
    char chars[];
};

/* Returns the text's number, which equal texts share. A new text gets 0 if there is no room, or if
 * nothing is recording and the agent is not preloaded, because a dormant agent must not grow. */
uint32_t xp_registry_add(struct xp_text text);
/* Does what xp_registry_add does, for a message. A program may register any number of messages, so
 * they must leave room for other names. */
uint32_t xp_registry_add_message(struct xp_text text);
/* Returns the string with this number, or NULL for 0 and for any number that was never given
 * out. */
struct xp_string *xp_registry_get(uint32_t number);
/* Returns the string's id in a recording's ring, or 0 if it does not fit. See xp_ring_intern. */
uint32_t xp_registry_intern(struct xp_string *string, const struct xp_recording *recording,
                            bool is_vital);

enum { XP_PAGE_STRINGS = 1024, XP_REGISTRY_PAGES = 4096 };
extern struct xp_string **xp_registry_pages[XP_REGISTRY_PAGES]
    __attribute__((visibility("hidden")));

/* Returns the string with this number, which must have been given out. */
static inline struct xp_string *xp_registry_at(uint32_t number) {
    return xp_registry_pages[number / XP_PAGE_STRINGS][number % XP_PAGE_STRINGS];
}

/* Returns the string's id in the recording with this epoch, or 0 if it has not been interned
 * there. */
static inline uint32_t xp_registry_id(const struct xp_string *string, uint32_t epoch) {
    uint64_t interned = xp_load(&string->interned, ACQUIRE);
    return interned >> 32 == epoch ? (uint32_t)interned : 0;
}

void xp_registry_name_category(uint32_t domain, uint32_t category, uint32_t name);
struct xp_string *xp_registry_category(uint32_t domain, uint32_t category);

/* Says whether the program may hold null handles, from before the agent came or for want of
 * room. */
bool xp_registry_lacks_names(void);
void xp_registry_note_lack(void);

/* An NVTX handle is this tag and a number. It is never dereferenced, since it may be null, another
 * tool's, or that of an agent of another version. */
#define XP_HANDLE_TAG (UINT64_C(0x78700000) + XP_AGENT_VERSION)

static inline void *xp_handle_of(uint32_t number) {
    return (void *)(number ? XP_HANDLE_TAG << 32 | number : 0);
}

static inline uint32_t xp_number_of(const void *handle) {
    return (uintptr_t)handle >> 32 == XP_HANDLE_TAG ? (uint32_t)(uintptr_t)handle : 0;
}

#endif
