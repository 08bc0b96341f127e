/* SPDX-License-Identifier: Apache-2.0 */
#include "core/recording.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/own_threads.h"
#include "core/source.h"
#include "core/totals.h"

enum { PATIENCE_MS = 1000, CHECK_HOLDS_NS = 100000000, LARGE_BACKLOG_CHUNKS = 2048 };

const struct xp_source *const *xp_sources;

/* There is room for two recordings, because a thread that is stuck inside one recording may still
 * read it during the next. */
static struct xp_recording recordings[2];
static uint32_t last_epoch;

static size_t bytes_of(const struct xp_recording *recording) {
    return xp_ring_bytes(recording->chunks, recording->wanted, recording->config_bytes);
}

static int map_ring(struct xp_recording *recording, int fd) {
    size_t size = bytes_of(recording);
    if (!recording->chunks || recording->chunks > XP_CHUNK_WORDS * 64 ||
        lseek(fd, 0, SEEK_END) != (off_t)size)
        return EINVAL;
    recording->ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (recording->ring == MAP_FAILED)
        return errno;
    madvise(recording->ring, size, MADV_DONTFORK);
    madvise(recording->ring, size, MADV_DONTDUMP);
    return 0;
}

int xp_recording_arm(const struct xp_request *request, const int fds[XP_REQUEST_FDS]) {
    XP_HOLD(&xp_process->arm_lock);
    if (xp_process->recording || xp_process->withdrawn)
        return EBUSY;
    if (fds[XP_RING_FD] < 0 || fds[XP_LIFELINE_FD] < 0)
        return EMFILE;
    struct xp_recording *recording = &recordings[(last_epoch + 1) % 2];
    *recording = (struct xp_recording){
        .chunks = request->chunks,
        .wanted = request->wanted,
        .epoch = last_epoch + 1,
        .config_bytes = request->config_bytes,
        .min_duration_ns = request->min_duration_ns,
    };
    int error = xp_lifeline_map(fds[XP_LIFELINE_FD]);
    if (error || (error = map_ring(recording, fds[XP_RING_FD])))
        return error;
    last_epoch++;
    xp_totals_forget();
    xp_store(&xp_process->recording, recording, SEQ_CST);
    xp_store(&xp_process->is_idle, false, RELAXED);
    XP_FOR_EACH_SOURCE(source) source->arm(recording);
    xp_store(&recording->ring->state, XP_RING_ARMED, RELEASE);
    return 0;
}

static bool disarm_sources(bool may_wait) {
    bool are_done = true;
    XP_FOR_EACH_SOURCE(source) are_done &= source->disarm(may_wait);
    return are_done;
}

/* Says whether to unmap the ring on one of the program's own threads. A seccomp filter could kill
 * the program for that. So it is done only just after xprobe has seen no filter, or if xprobe has
 * died and left a large backlog. */
static bool is_worth_unmapping_now(const struct xp_ring *ring) {
    if (xp_load(&ring->is_sandboxed, RELAXED))
        return false;
    return xp_now_ns() - xp_load(&ring->checked_at_ns, RELAXED) < CHECK_HOLDS_NS ||
           xp_load(&ring->chunks_taken, RELAXED) > LARGE_BACKLOG_CHUNKS;
}

/* Lets go of the withdrawn ring once no thread is inside it. Returns false if it must be tried
 * again. A ring that is left mapped costs little, as xprobe frees its pages. */
static bool release_ring(bool may_wait) {
    const struct xp_recording *recording = xp_process->withdrawn;
    for (int ms = 0; may_wait && ms < PATIENCE_MS && xp_threads_are_inside(); ms++)
        xp_sleep_briefly();
    bool is_in_use = xp_threads_are_inside();
    if (is_in_use && !may_wait)
        return false;
    bool unmaps = may_wait || is_worth_unmapping_now(recording->ring);
    xp_store(&recording->ring->state, XP_RING_DISARMED, RELEASE);
    if (!unmaps)
        return true;
    /* A thread that is stuck inside may yet write, so the ring is then left mapped for good. */
    if (!is_in_use)
        munmap(recording->ring, bytes_of(recording));
    xp_process->withdrawn = NULL;
    return true;
}

static void finish(bool may_wait) {
    if (xp_is_recording() || !disarm_sources(may_wait))
        return;
    if (xp_process->recording) {
        xp_process->withdrawn = xp_process->recording;
        xp_store(&xp_process->recording, NULL, SEQ_CST);
    }
    if (!xp_process->withdrawn || release_ring(may_wait))
        xp_store(&xp_process->is_idle, true, RELAXED);
}

void xp_recording_finish(bool may_wait) {
    XP_KEEP_ERRNO;
    pthread_mutex_t *lock = &xp_process->arm_lock;
    if (may_wait ? pthread_mutex_lock(lock) : pthread_mutex_trylock(lock))
        return;
    finish(may_wait);
    pthread_mutex_unlock(lock);
}

bool xp_recording_refresh(void) {
    xp_process_start();
    if (xp_is_recording())
        return true;
    if (!xp_is_idle() && xp_load(&xp_process->is_started, ACQUIRE))
        xp_recording_finish(false);
    return false;
}

bool xp_recording_saw_sandbox(void) {
    const struct xp_recording *recording = xp_pin_recording();
    bool is_sandboxed = recording && xp_load(&recording->ring->is_sandboxed, RELAXED);
    xp_unpin_recording();
    return is_sandboxed;
}
