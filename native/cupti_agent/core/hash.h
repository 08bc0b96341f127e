/* SPDX-License-Identifier: Apache-2.0 */
/* Defines the hash functions that the agent and the reader of its ring share. */
#ifndef XPROBE_AGENT_HASH_H
#define XPROBE_AGENT_HASH_H

#include <stdint.h>
#include <string.h>

#include "protocol.h"

static inline uint64_t xp_mix(uint64_t value) {
    __uint128_t product = (__uint128_t)value * UINT64_C(0x9e3779b97f4a7c15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Hashes a key. The result is never 0, which marks an empty slot. */
static inline uint64_t xp_gpu_hash(struct xp_gpu_key key) {
    uint64_t what = xp_mix((uint64_t)key.name << 32 | (key.kind + 1));
    return xp_mix(what ^ ((uint64_t)key.device << 32 | key.stream)) | UINT64_C(1) << 63;
}

static inline uint64_t xp_hash(const char *chars, uint32_t bytes) {
    uint64_t hash = xp_mix(bytes + 1), word = 0;
    if (bytes < 8) {
        for (uint32_t at = 0; at < bytes; at++)
            word = word << 8 | (unsigned char)chars[at];
        return xp_mix(hash ^ word);
    }
    for (uint32_t at = 0; at + 8 < bytes; at += 8) {
        memcpy(&word, chars + at, 8);
        hash = xp_mix(hash ^ word);
    }
    memcpy(&word, chars + bytes - 8, 8);
    return xp_mix(hash ^ word);
}

#endif
