/* SPDX-License-Identifier: Apache-2.0 */
#include "nvtx/source.h"

#include "core/recording.h"
#include "nvtx/declarations.h"
#include "nvtx/environment.h"
#include "nvtx/late.h"
#include "nvtx/package.h"

static void arm(const struct xp_recording *recording) {
    xp_declarations_replay(recording);
    xp_package_arm(recording->wanted & (XP_WANT_RANGES | XP_WANT_MARKS));
}

static bool disarm(bool may_wait) {
    xp_environment_withdraw();
    xp_package_disarm(may_wait);
    return true;
}

/* Removes NVTX's variable in a child that does not record. A child that goes on recording keeps it,
 * for any image that has yet to use NVTX. */
static void after_fork(void) {
    if (!xp_is_recording())
        xp_environment_withdraw();
}

static bool handle_request(const struct xp_request *request, struct xp_reply *reply) {
    switch (request->type) {
    case XP_REQUEST_OFFER_NVTX:
        reply->detail = xp_environment_offer();
        return true;
    case XP_REQUEST_ADOPT_CORE:
        reply->status = xp_nvtx_adopt_core(request->address, request->replaces);
        return true;
    case XP_REQUEST_ADOPT_PAYLOAD:
        reply->status = xp_nvtx_adopt_payload(request->address, request->replaces);
        return true;
    case XP_REQUEST_REFRESH_PYTHON:
        xp_reply_with(reply, xp_package_refresh());
        if (reply->status == XP_STATUS_DONE && xp_is_preloaded)
            reply->status = XP_STATUS_ALREADY_OURS;
        return true;
    default:
        return false;
    }
}

const struct xp_source xp_nvtx_source = {
    .arm = arm,
    .disarm = disarm,
    .after_fork = after_fork,
    .handle_request = handle_request,
};
