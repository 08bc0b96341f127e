/* SPDX-License-Identifier: Apache-2.0 */
/* Lends buffers to CUPTI. A CUPTI before 12.9 crashes if it is refused a buffer. It therefore gets
 * a new one for as long as malloc succeeds, which is safe because it returns each buffer that is
 * full. The reserve is for when malloc fails, and for a forked child, which lacks the thread that
 * returns buffers and would therefore grow for ever. */
#include "cupti/pool.h"

#include <stdlib.h>

#include "cupti/library.h"
#include "cupti/state.h"

/* Buffers are small, because each thread takes a new one after every flush, and CUPTI zeroes it on
 * that thread's time. */
enum { BUFFER_BYTES = 256 << 10, MOST_LENT = 1024, MOST_SPARE = 32 };
enum { RESERVE_BUFFERS = 64, RESERVE_BUFFER_BYTES = 16 << 10 };

struct xp_buffer {
    struct xp_buffer *next;
    uint32_t session;
    _Alignas(8) uint8_t bytes[BUFFER_BYTES];
};

/* The reserve's state outlasts a fork, because the child's CUPTI still holds the buffers that were
 * lent. */
static uint8_t *reserve;
static bool is_reserve_lent[RESERVE_BUFFERS];
static uint32_t next_in_reserve;

bool xp_pool_prepare(void) {
    if (!xp_cupti_needs_buffer())
        return true;
    if (!reserve)
        reserve = malloc(RESERVE_BUFFERS * RESERVE_BUFFER_BYTES);
    return reserve;
}

/* Takes a free buffer, or if there is none, the one that was lent longest ago. */
static uint8_t *lend_from_reserve(void) {
    uint32_t index = next_in_reserve;
    for (int tried = 0; tried < RESERVE_BUFFERS && is_reserve_lent[index]; tried++)
        index = (index + 1) % RESERVE_BUFFERS;
    is_reserve_lent[index] = true;
    next_in_reserve = (index + 1) % RESERVE_BUFFERS;
    return reserve + index * RESERVE_BUFFER_BYTES;
}

static struct xp_buffer *spare_or_new(struct xp_pool *pool) {
    struct xp_buffer *buffer = pool->spare;
    if (!buffer)
        return malloc(sizeof(*buffer));
    pool->spare = buffer->next;
    pool->spare_count--;
    return buffer;
}

uint8_t *xp_pool_lend(size_t *size) {
    struct xp_pool *pool = &xp_cuda->pool;
    XP_HOLD(&pool->lock);
    pool->traffic++;
    bool is_within_limit = pool->is_started && pool->lent_count < MOST_LENT;
    bool is_forked_child = !pool->session;
    struct xp_buffer *buffer = NULL;
    if (is_within_limit || (xp_cupti_needs_buffer() && !is_forked_child))
        buffer = spare_or_new(pool);
    if (buffer) {
        buffer->session = pool->session;
        buffer->next = pool->lent;
        pool->lent = buffer;
        pool->lent_count++;
        pool->was_overdrawn |= !is_within_limit;
        *size = BUFFER_BYTES;
        return buffer->bytes;
    }
    if (xp_cupti_needs_buffer()) {
        pool->was_overdrawn = true;
        *size = RESERVE_BUFFER_BYTES;
        return lend_from_reserve();
    }
    *size = 0;
    return NULL;
}

enum xp_buffer_origin xp_pool_take_back(uint8_t *bytes) {
    struct xp_pool *pool = &xp_cuda->pool;
    XP_HOLD(&pool->lock);
    pool->traffic++;
    size_t index = ((uintptr_t)bytes - (uintptr_t)reserve) / RESERVE_BUFFER_BYTES;
    if (reserve && index < RESERVE_BUFFERS) {
        is_reserve_lent[index] = false;
        return XP_BUFFER_RESERVE;
    }
    for (struct xp_buffer **link = &pool->lent; *link; link = &(*link)->next) {
        struct xp_buffer *buffer = *link;
        if (buffer->bytes == bytes) {
            *link = buffer->next;
            if (buffer->session == pool->session)
                pool->lent_count--;
            return XP_BUFFER_OURS;
        }
    }
    return XP_BUFFER_FOREIGN;
}

void xp_pool_recycle(uint8_t *bytes) {
    struct xp_buffer *buffer = (void *)(bytes - offsetof(struct xp_buffer, bytes));
    struct xp_pool *pool = &xp_cuda->pool;
    XP_HOLD(&pool->lock);
    if (pool->is_started && pool->spare_count < MOST_SPARE) {
        buffer->next = pool->spare;
        pool->spare = buffer;
        pool->spare_count++;
    } else {
        free(buffer);
    }
}

void xp_pool_start(void) {
    struct xp_pool *pool = &xp_cuda->pool;
    XP_HOLD(&pool->lock);
    pool->session++;
    pool->lent_count = 0;
    pool->is_started = true;
    pool->was_overdrawn = false;
}

void xp_pool_stop(void) {
    struct xp_pool *pool = &xp_cuda->pool;
    XP_HOLD(&pool->lock);
    pool->is_started = false;
    while (pool->spare)
        free(spare_or_new(pool));
}

uint32_t xp_pool_lent(void) {
    XP_HOLD(&xp_cuda->pool.lock);
    return xp_cuda->pool.lent_count;
}

uint32_t xp_pool_traffic(void) {
    XP_HOLD(&xp_cuda->pool.lock);
    return xp_cuda->pool.traffic;
}

bool xp_pool_was_overdrawn(void) {
    XP_HOLD(&xp_cuda->pool.lock);
    bool was_overdrawn = xp_cuda->pool.was_overdrawn;
    xp_cuda->pool.was_overdrawn = false;
    return was_overdrawn;
}
