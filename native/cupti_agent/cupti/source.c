/* SPDX-License-Identifier: Apache-2.0 */
#include "cupti/source.h"

#include "control/launcher.h"
#include "core/recording.h"
#include "core/ticker.h"
#include "cupti/session.h"
#include "cupti/state.h"

static void init(void) {
    xp_cuda = xp_process_state(sizeof(*xp_cuda));
}

/* Starts the thread that flushes CUPTI. It takes no lock, because inside cuInit the lock's holder
 * may be waiting for the driver. */
static void start_ticker_if_collecting(void) {
    const struct xp_recording *recording = xp_pin_recording();
    if (recording && xp_load(&xp_cuda->is_collecting, RELAXED) && xp_ticker_start(recording)) {
        xp_cuda_close();
        recording->ring->cuda.error = XP_CUPTI_NO_THREAD;
        xp_store(&recording->ring->cuda.state, XP_CUDA_FAILED, RELEASE);
    }
    xp_unpin_recording();
}

static void arm(const struct xp_recording *recording) {
    xp_cuda_arm(recording);
    start_ticker_if_collecting();
}

/* Closes CUPTI. A thread of the program leaves that to the ticker, since a flush can take long and
 * must not happen inside one of the program's calls. */
static bool disarm(bool may_wait) {
    if (!may_wait && xp_load(&xp_cuda->is_subscribed, RELAXED))
        return false;
    xp_cuda_close();
    return true;
}

static bool handle_request(const struct xp_request *request, struct xp_reply *reply) {
    if (request->type != XP_REQUEST_OPEN_CUPTI)
        return false;
    xp_reply_with(reply, (int)xp_cuda_open((const char *)request->path, false));
    start_ticker_if_collecting();
    return true;
}

const struct xp_source xp_cupti_source = {
    .init = init,
    .arm = arm,
    .disarm = disarm,
    .tick = xp_cuda_tick,
    .handle_request = handle_request,
};

void xp_cupti_start_with_driver(void) {
    XP_KEEP_ERRNO;
    if (!xp_recording_refresh() || !xp_load(&xp_cuda->recording, RELAXED))
        return;
    /* A filter that was added since the agent started might forbid a socket or a thread. */
    struct xp_request request;
    bool has_answer =
        !xp_may_be_sandboxed() && xp_launcher_ask(XP_REQUEST_FIND_CUPTI, &request, NULL);
    xp_cuda_open(has_answer ? (const char *)request.path : "", true);
    start_ticker_if_collecting();
}
