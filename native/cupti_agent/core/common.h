/* SPDX-License-Identifier: Apache-2.0 */
/* Defines the atomics and the scope-based clean-up that all of the agent uses. */
#ifndef XPROBE_AGENT_COMMON_H
#define XPROBE_AGENT_COMMON_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "protocol.h"

#define XP_ENTRY_POINT __attribute__((visibility("default")))
#define XP_LIKELY(condition) __builtin_expect(!!(condition), 1)

#define xp_load(place, order) __atomic_load_n(place, __ATOMIC_##order)
#define xp_store(place, value, order) __atomic_store_n(place, value, __ATOMIC_##order)
#define xp_add(place, value, order) __atomic_fetch_add(place, value, __ATOMIC_##order)
#define xp_swap_if(place, expected, value)                                                         \
    __atomic_compare_exchange_n(place, expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)

/* Hides what the compiler knows of a size. For a copy with a known bound, GCC would use a string
 * instruction, which takes longer to start than a short memcpy takes in all. */
static inline size_t xp_any_size(size_t size) {
    __asm__("" : "+r"(size));
    return size;
}

static inline void xp_restore_errno(const int *saved) {
    errno = *saved;
}

static inline void xp_unlock(pthread_mutex_t *const *mutex) {
    pthread_mutex_unlock(*mutex);
}

/* XP_KEEP_ERRNO restores errno at the end of its block. XP_HOLD holds a mutex until then. */
#define XP_KEEP_ERRNO __attribute__((cleanup(xp_restore_errno))) const int kept_errno = errno
#define XP_HOLD(mutex)                                                                             \
    __attribute__((cleanup(xp_unlock))) pthread_mutex_t *const held =                              \
        (pthread_mutex_lock(mutex), mutex)

#endif
