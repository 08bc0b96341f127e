/* Calls every NVTX function, and fails if a level or an id is wrong. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <math.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <string.h>
#include <wchar.h>

#include "target.h"

#define NAMED(text, ...)                                                                           \
    (&(nvtxEventAttributes_t){.version = NVTX_VERSION,                                             \
                              .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,                               \
                              .messageType = NVTX_MESSAGE_TYPE_ASCII,                              \
                              .message.ascii = text,                                               \
                              __VA_ARGS__})

static void *end_elsewhere(void *id) {
    nvtxNameOsThreadW((uint32_t)gettid(), L"endér");
    nvtxRangeEnd((nvtxRangeId_t)id);
    return NULL;
}

static void ranges(void) {
    assert(nvtxRangePushA("push a") == 0);
    assert(nvtxRangePushW(L"push wé世\U0001f600") == 1);
    assert(nvtxRangePushEx(NAMED("push ex")) == 2);
    assert(nvtxRangePushEx(NULL) == 3);
    for (int level = 3; level >= 0; level--)
        assert(nvtxRangePop() == level);
    assert(nvtxRangePop() < 0);

    nvtxRangeId_t a = nvtxRangeStartA("start a"), w = nvtxRangeStartW(L"start w");
    nvtxRangeId_t ex = nvtxRangeStartEx(NAMED("start ex"));
    assert(a && w && ex && a != w && w != ex && a != ex);
    pthread_t thread;
    pthread_create(&thread, NULL, end_elsewhere, (void *)a);
    pthread_join(thread, NULL);
    nvtxRangeEnd(ex);
    nvtxRangeEnd(w);
}

/* Each domain has a stack of its own, so these overlap without nesting. */
static void domains(void) {
    nvtxDomainHandle_t io = nvtxDomainCreateA("io"), net = nvtxDomainCreateW(L"nét");
    nvtxEventAttributes_t registered = *NAMED(NULL);
    registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    registered.message.registered = nvtxDomainRegisterStringA(io, "registered a");
    assert(nvtxDomainRangePushEx(io, &registered) == 0);
    registered.message.registered = nvtxDomainRegisterStringW(net, L"registered w");
    assert(nvtxDomainRangePushEx(net, &registered) == 0);
    assert(nvtxDomainRangePop(io) == 0);
    nvtxDomainRangeEnd(io, nvtxDomainRangeStartEx(io, NAMED("domain start")));
    assert(nvtxDomainRangePop(net) == 0);

    nvtxNameCategoryA(1, "plain a");
    nvtxNameCategoryW(2, L"plain w");
    nvtxDomainNameCategoryA(io, 1, "io a");
    nvtxDomainNameCategoryW(io, 2, L"io w");
    for (uint32_t category = 1; category <= 3; category++) {
        nvtxMarkEx(NAMED("category", .category = category));
        nvtxDomainMarkEx(io, NAMED("category", .category = category));
    }

    nvtxResourceAttributes_t resource = {.version = NVTX_VERSION,
                                         .size = NVTX_RESOURCE_ATTRIB_STRUCT_SIZE,
                                         .identifierType = NVTX_RESOURCE_TYPE_GENERIC_HANDLE,
                                         .identifier.ullValue = 1237,
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message.ascii = "queue"};
    nvtxDomainResourceDestroy(nvtxDomainResourceCreate(io, &resource));

    assert(nvtxDomainIsEnabled(io));
    assert(nvtxRangePushPayload(io, NULL, 0) == 0);
    assert(nvtxDomainRangePop(io) == 0);
    nvtxDomainDestroy(net);
}

static void attributes(void) {
    nvtxMarkEx(NAMED("color", .colorType = NVTX_COLOR_ARGB, .color = 0xff102030));
    nvtxMarkEx(NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
                     .payload.ullValue = UINT64_MAX));
    nvtxMarkEx(
        NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_INT64, .payload.llValue = INT64_MIN));
    nvtxMarkEx(
        NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_DOUBLE, .payload.dValue = 0.1 + 0.2));
    nvtxMarkEx(NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT32,
                     .payload.ullValue = UINT64_MAX));
    nvtxMarkEx(NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_INT32, .payload.iValue = -7));
    nvtxMarkEx(NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_FLOAT, .payload.fValue = 0.1f));
    nvtxMarkEx(NAMED("payload", .payloadType = NVTX_PAYLOAD_TYPE_DOUBLE, .payload.dValue = NAN));
    nvtxMarkEx(NAMED("untagged", .color = 5, .payload.llValue = 5));

    nvtxEventAttributes_t unknown = *NAMED((const char *)8, .category = 77);
    unknown.messageType = NVTX_MESSAGE_UNKNOWN;
    nvtxMarkEx(&unknown);

    /* On the heap, so that a sanitizer sees any read beyond it. */
    uint16_t size = offsetof(nvtxEventAttributes_t, colorType);
    nvtxEventAttributes_t whole = *NAMED("beyond its size", .category = 78);
    whole.size = size;
    void *volatile older = memcpy(malloc(size), &whole, size);
    nvtxMarkEx(older);
    free(older);
}

static void strings(void) {
    static char narrow[70000];
    static wchar_t wide[30000];
    nvtxMarkA("\"quoted\\\n\x1b[2J\xff");
    nvtxMarkW((const wchar_t[]){L'b', 0xd800, 0x110000, 0});
    nvtxMarkA(memset(narrow, 'n', 65536));
    nvtxMarkA(memset(narrow, 'c', 65537));
    nvtxMarkW(wmemset(wide, L'世', 29999));
}

int main(void) {
    await_start();
    errno = 1237;
    nvtxInitialize(NULL);
    nvtxNameOsThreadA((uint32_t)gettid(), "a name longer than the kernel keeps");
    ranges();
    domains();
    attributes();
    strings();
    assert(errno == 1237);
    return done(0);
}
