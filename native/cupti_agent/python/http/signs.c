/* SPDX-License-Identifier: Apache-2.0 */
#include "python/http/signs.h"

#include <strings.h>

#include "python/http/reading.h"
#include "python/http/requests.h"

#define NAME(name) xp_http_names.name

enum { INTERNAL_SERVER_ERROR = 500 };

/* Begins a request whose method and raw path are attributes of `message`. */
static void begin_with(const void *object, PyObject *message, PyObject *connection) {
    XP_OWNED method = xp_stored(message, NAME(method));
    XP_OWNED path = xp_stored(message, NAME(path));
    xp_request_begin(object, (struct xp_new_request){method, path, connection});
}

/* Begins a request whose method and raw path are in an ASGI scope. */
static void begin_asgi(const void *object, PyObject *scope, PyObject *connection) {
    XP_OWNED method = xp_keyed(scope, NAME(method));
    XP_OWNED path = xp_keyed(scope, NAME(raw_path));
    xp_request_begin(object, (struct xp_new_request){method, path, connection});
}

static void end_with(const void *object, uint16_t status) {
    struct xp_http_request *request = xp_request_find(object);
    if (request && !request->status)
        request->status = status;
    xp_request_end(object);
}

/* Takes the status from the message that an ASGI `send` was given. Returns whether that message is
 * the last of its response. */
static bool note_asgi_message(const void *object) {
    struct xp_http_request *request = xp_request_find(object);
    XP_OWNED message = request ? xp_variable(NAME(message)) : NULL;
    XP_OWNED type = xp_keyed(message, NAME(type));
    XP_OWNED more = xp_keyed(message, NAME(more_body));
    XP_OWNED status = xp_keyed(message, NAME(status));
    if (xp_is_text(type, "http.response.start") && (request = xp_request_find(object)))
        request->status = xp_status_in(status);
    return xp_is_text(type, "http.response.body") && !xp_is_true(more);
}

/* Each of gunicorn's WSGI workers looks up two hooks in its configuration, around each request. */

static void before_wsgi(PyObject *config) {
    (void)config;
    XP_OWNED request = xp_is_running("handle_") ? xp_variable(NAME(req)) : NULL;
    if (request)
        begin_with(request, request, request);
}

/* Ends a request before its application cleans up, for which the client does not wait. */
static void close_wsgi(PyObject *response) {
    XP_OWNED request = xp_stored(response, NAME(req));
    XP_OWNED status = xp_stored(response, NAME(status_code));
    end_with(request, xp_status_in(status));
}

/* Returns the status with which gunicorn will answer the exception that is being handled, or 0. */
static uint16_t status_of_exception(void) {
    PyObject *type, *value, *traceback;
    xp_py.PyErr_GetExcInfo(&type, &value, &traceback);
    bool is_answered = type && type != xp_py._Py_NoneStruct &&
                       !xp_py.PyErr_GivenExceptionMatches(type, *(PyObject **)xp_py.PyExc_OSError);
    xp_py.Py_DecRef(type);
    xp_py.Py_DecRef(value);
    xp_py.Py_DecRef(traceback);
    return is_answered ? INTERNAL_SERVER_ERROR : 0;
}

/* Ends a request whose response was not closed, as after an exception. */
static void after_wsgi(PyObject *config) {
    (void)config;
    XP_OWNED request = xp_is_running("handle_") ? xp_variable(NAME(req)) : NULL;
    if (!xp_request_find(request))
        return;
    XP_OWNED response = xp_variable(NAME(resp));
    XP_OWNED was_sent = xp_stored(response, NAME(headers_sent));
    XP_OWNED status = xp_stored(response, NAME(status_code));
    end_with(request, xp_is_true(was_sent) ? xp_status_in(status) : status_of_exception());
}

static const struct xp_sign GUNICORN_CONFIG[] = {
    {"pre_request", before_wsgi}, {"post_request", after_wsgi}, {0}};
static const struct xp_sign GUNICORN_RESPONSE[] = {{"close", close_wsgi}, {0}};

/* gunicorn's own ASGI worker has a method for each version of HTTP, with a `send` inside it. */

static void before_gunicorn_asgi(PyObject *protocol) {
    XP_OWNED request = xp_is_running("_handle_http") ? xp_variable(NAME(request)) : NULL;
    XP_OWNED scope = request ? xp_variable(NAME(scope)) : NULL;
    if (scope)
        begin_asgi(request, scope, protocol);
}

static void in_gunicorn_send(PyObject *protocol) {
    (void)protocol;
    XP_OWNED request = xp_is_running("send") ? xp_variable(NAME(request)) : NULL;
    if (request && note_asgi_message(request))
        xp_request_end(request);
}

static void after_gunicorn_asgi(PyObject *protocol) {
    (void)protocol;
    XP_OWNED request = xp_is_running("_handle_http") ? xp_variable(NAME(request)) : NULL;
    end_with(request, INTERNAL_SERVER_ERROR);
}

static const struct xp_sign GUNICORN_ASGI[] = {{"app", before_gunicorn_asgi},
                                               {"_closed", in_gunicorn_send},
                                               {"log", after_gunicorn_asgi},
                                               {"_post_request", after_gunicorn_asgi},
                                               {0}};

/* uvicorn makes a cycle for each request, whose `run_asgi` calls the application. */

static void before_uvicorn(PyObject *cycle) {
    XP_OWNED scope = xp_is_running("run_asgi") ? xp_stored(cycle, NAME(scope)) : NULL;
    if (scope)
        begin_asgi(cycle, scope, cycle);
}

static void in_uvicorn_send(PyObject *cycle) {
    note_asgi_message(cycle);
}

/* Ends a request as its response is complete. Background tasks may keep the application longer. */
static void complete_uvicorn(PyObject *cycle) {
    xp_request_end(cycle);
}

/* Ends a request whose application has finished without its response, unless an error is sent. */
static void after_uvicorn(PyObject *cycle) {
    if (!xp_request_find(cycle) || !xp_is_running("run_asgi"))
        return;
    XP_OWNED has_started = xp_stored(cycle, NAME(response_started));
    XP_OWNED is_gone = xp_stored(cycle, NAME(disconnected));
    if (xp_is_true(has_started) || xp_is_true(is_gone))
        xp_request_end(cycle);
}

static const struct xp_sign UVICORN[] = {{"receive", before_uvicorn},
                                         {"default_headers", in_uvicorn_send},
                                         {"on_response", complete_uvicorn},
                                         {"response_started", after_uvicorn},
                                         {0}};

/* aiohttp has a handler for each connection, which takes one request at a time. */

static bool is_bytes_of(PyObject *object, const char *text) {
    return xp_py_is(object, xp_py.PyBytes_Type) &&
           !strcasecmp(xp_py.PyBytes_AsString(object), text);
}

static bool asks_for_websocket(PyObject *message) {
    XP_OWNED is_upgrade = xp_stored(message, NAME(upgrade));
    XP_OWNED headers = xp_is_true(is_upgrade) ? xp_stored(message, NAME(raw_headers)) : NULL;
    ssize_t count = xp_py_is(headers, xp_py.PyTuple_Type) ? xp_size_of(headers) : 0;
    for (ssize_t index = 0; index < count; index++) {
        PyObject *header = xp_py.PyTuple_GetItem(headers, index);
        if (xp_py_is(header, xp_py.PyTuple_Type) && xp_size_of(header) == 2 &&
            is_bytes_of(xp_py.PyTuple_GetItem(header, 0), "upgrade") &&
            is_bytes_of(xp_py.PyTuple_GetItem(header, 1), "websocket"))
            return true;
    }
    return false;
}

static void before_aiohttp(PyObject *handler) {
    XP_OWNED request = xp_is_running("start") ? xp_variable(NAME(request)) : NULL;
    XP_OWNED message = xp_stored(request, NAME(_message));
    /* The handler of a WebSocket lasts as long as its connection. */
    if (message && !asks_for_websocket(message))
        begin_with(handler, message, handler);
}

static void after_aiohttp(PyObject *handler) {
    XP_OWNED response = xp_request_find(handler) ? xp_variable(NAME(resp)) : NULL;
    XP_OWNED status = xp_stored(response, NAME(_status));
    end_with(handler, xp_status_in(status));
}

/* Ends a request whose handler was cancelled, as its client left. */
static void cancel_aiohttp(PyObject *handler) {
    if (xp_request_find(handler) && xp_is_running("start"))
        xp_request_end(handler);
}

static const struct xp_sign AIOHTTP[] = {{"_handle_request", before_aiohttp},
                                         {"log_access", after_aiohttp},
                                         {"log_debug", cancel_aiohttp},
                                         {0}};

const struct xp_watched_class xp_watched_classes[XP_WATCHED_CLASSES] = {
    {"gunicorn.config", "Config", GUNICORN_CONFIG},
    {"gunicorn.http.wsgi", "Response", GUNICORN_RESPONSE},
    {"gunicorn.asgi.protocol", "ASGIProtocol", GUNICORN_ASGI},
    {"uvicorn.protocols.http.h11_impl", "RequestResponseCycle", UVICORN},
    {"uvicorn.protocols.http.httptools_impl", "RequestResponseCycle", UVICORN},
    {"uvicorn.protocols.http.zttp_impl", "RequestResponseCycle", UVICORN},
    {"uvicorn.protocols.http.zttp_h2_impl", "RequestResponseCycle", UVICORN},
    {"aiohttp.web_protocol", "RequestHandler", AIOHTTP},
};
