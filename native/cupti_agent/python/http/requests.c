/* SPDX-License-Identifier: Apache-2.0 */
#include "python/http/requests.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/hash.h"
#include "python/frames.h"
#include "python/http/reading.h"

/* This is one allocation. The table of frames holds it, and frees it when the recording ends. */
struct kept {
    struct xp_bytes bytes;
    struct xp_http_request request;
    char text[XP_LONGEST_METHOD + XP_LONGEST_STRING];
};

/* Makes a key for the table of frames. It is odd, and so never a real frame's address. */
static const void *key_of(const void *object) {
    return (const char *)object + 1;
}

/* Has eBPF file the request's time of arrival, and asks TCP in case there is no eBPF. */
static void ask_for_arrival(struct xp_http_request *request, int descriptor) {
    {
        XP_RING_OF(xp_python.epoch);
        /* A new seccomp filter could kill the program for the call. */
        if (descriptor < 0 || !ring || xp_load(&ring->is_sandboxed, RELAXED))
            return;
        uint64_t unique = xp_mix(xp_mix(xp_now_ns()) ^ xp_own_thread->writer.tid);
        request->ticket = (uint64_t)XP_TICKET_MARK << 48 | unique >> 16;
    }
    struct tcp_info info;
    socklen_t size = sizeof(info);
    struct timespec tick;
    if (syscall(SYS_getsockopt, descriptor, IPPROTO_TCP, TCP_INFO, &info, &size, request->ticket) ||
        clock_getres(CLOCK_MONOTONIC_COARSE, &tick))
        return;
    /* TCP counts ticks, and the first may have come just after the data. */
    int64_t least_ns = (int64_t)info.tcpi_last_data_recv * 1000000 - tick.tv_nsec;
    request->least_wait_ns = least_ns > 0 ? (uint64_t)least_ns : 0;
}

/* Copies bytes, or a str as UTF-8, and returns the size. It sets `is_cut` if not all of it fits. */
static size_t copy_text(char *out, size_t room, PyObject *str, bool *is_cut) {
    bool is_bytes = xp_py_is(str, xp_py.PyBytes_Type);
    if (!is_bytes && (!str || !xp_has_flag(str, XP_TYPE_IS_STR)))
        return 0;
    const char *chars = is_bytes ? xp_py.PyBytes_AsString(str) : xp_ascii_of(str);
    XP_OWNED bytes = chars ? NULL : xp_py.PyUnicode_AsEncodedString(str, "utf-8", "replace");
    xp_py.PyErr_Clear();
    size_t size = chars ? (size_t)xp_size_of(str) : bytes ? (size_t)xp_size_of(bytes) : 0;
    *is_cut = size > room;
    size = *is_cut ? room : size;
    if (size)
        memcpy(out, chars ? chars : xp_py.PyBytes_AsString(bytes), xp_any_size(size));
    return size;
}

static int hexadecimal_digit(char letter) {
    if (letter >= '0' && letter <= '9')
        return letter - '0';
    letter |= ' ';
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

/* Turns a request's target into the path that a handler sees, and returns its new size. That leaves
 * out all that may hold a secret: the query, parameters such as ";jsessionid=", and any scheme,
 * user and host, which a client of a proxy sends. */
static size_t decode_path(char *text, size_t size, bool *is_cut) {
    size_t at = 0, kept = 0;
    for (size_t end = 0; end < size; end++)
        if (text[end] == '?' || text[end] == '#')
            size = end, *is_cut = false;
    const char *host = size && text[0] != '/' ? memmem(text, size, "://", 3) : NULL;
    if (host)
        for (at = (size_t)(host - text) + 3; at < size && text[at] != '/';)
            at++;
    if (at < size && text[at] != '/' && !(size == 1 && text[0] == '*'))
        at = size, *is_cut = false;
    for (; at < size; at++) {
        if (text[at] == ';') {
            *is_cut = false;
            break;
        }
        int high = text[at] == '%' && at + 2 < size ? hexadecimal_digit(text[at + 1]) : -1;
        int low = high < 0 ? -1 : hexadecimal_digit(text[at + 2]);
        text[kept++] = low < 0 ? text[at] : (char)(high << 4 | low);
        at += low < 0 ? 0 : 2;
    }
    return kept;
}

static void describe(struct kept *kept, struct xp_new_request given) {
    struct xp_http_request *request = &kept->request;
    bool is_cut = false;
    *request = (struct xp_http_request){0};
    request->method_bytes = copy_text(kept->text, XP_LONGEST_METHOD, given.method, &is_cut);
    char *path = kept->text + request->method_bytes;
    is_cut = false;
    size_t size = copy_text(path, XP_LONGEST_STRING, given.path, &is_cut);
    request->path_bytes = decode_path(path, size, &is_cut);
    request->is_path_cut = is_cut;
    ask_for_arrival(request, xp_descriptor_in(given.connection));
    request->handled_ns = xp_quick_now_ns();
    kept->bytes = (struct xp_bytes){(const char *)request,
                                    sizeof(*request) + request->method_bytes + request->path_bytes};
}

static bool write_entry(const struct xp_python_span *span, uint16_t flags, uint64_t ts_ns) {
    return xp_python_write(&(struct xp_draft){.type = XP_ENTRY_REQUEST,
                                              .flags = flags,
                                              .id = span->id,
                                              .ts_ns = ts_ns,
                                              .values = span->values});
}

void xp_request_begin(const void *object, struct xp_new_request request) {
    struct kept *kept = malloc(sizeof(*kept));
    if (kept)
        describe(kept, request);
    struct xp_call *call = kept ? xp_frames_add(key_of(object)) : NULL;
    if (!call) {
        free(kept);
        return xp_count_drop();
    }
    /* The end of the last request at this address may never have been seen. */
    free(call->span.values);
    call->span = (struct xp_python_span){.id = ++xp_python.last_span_id, .values = &kept->bytes};
    call->span.is_dropped = !write_entry(&call->span, 0, kept->request.handled_ns);
}

struct xp_http_request *xp_request_find(const void *object) {
    const struct xp_call *call = object ? xp_frames_find(key_of(object)) : NULL;
    return call ? &((struct kept *)call->span.values)->request : NULL;
}

void xp_request_end(const void *object) {
    struct xp_call *call = object ? xp_frames_find(key_of(object)) : NULL;
    if (!call)
        return;
    /* A request has no id in a child that was forked while it was under way. */
    if (call->span.is_dropped)
        xp_count_drop();
    else if (call->span.id)
        write_entry(&call->span, XP_IS_END, xp_quick_now_ns());
    free(call->span.values);
    xp_frames_remove(call);
}
