/* SPDX-License-Identifier: Apache-2.0 */
#include "python/http/reading.h"

#include "python/values/parameters.h"

enum { FIRST_WITH_GET_VARIABLE = 12, DEEPEST_HOLDER = 6, KNOWN_VARIABLES = 16 };

struct xp_http_names xp_http_names;

/* These hold the places of the servers' few variables, and a reference to each one's code. */
static struct {
    PyObject *code, *name;
    struct xp_slot slot;
    bool exists;
} variables[KNOWN_VARIABLES];
static size_t variable_count;

bool xp_http_reading_init(void) {
    static unsigned ready_life;
    if (ready_life == xp_py_life)
        return true;
    variable_count = 0;
    bool is_ready = xp_lookups_init() && xp_parameters_init();
#define INTERN(name)                                                                               \
    is_ready = is_ready && (xp_http_names.name = xp_py.PyUnicode_InternFromString(#name));
    XP_HTTP_NAMES(INTERN)
    ready_life = is_ready ? xp_py_life : 0;
    return is_ready;
}

/* Says whether an object's class is compiled, and has a name that starts with this text. */
static bool is_compiled_in(const PyObject *object, const char *start) {
    const char *name = xp_type_of(object)->name;
    return !strncmp(name, start, strlen(start)) && xp_is_native_type(object->type, name);
}

PyObject *xp_stored(PyObject *object, PyObject *name) {
    /* The getters of aiohttp's compiled messages only return their fields. */
    if (object && is_compiled_in(object, "aiohttp._http_parser."))
        return xp_native_attribute(object, object->type, name);
    return object ? xp_object_in(xp_attribute(object, name)) : NULL;
}

PyObject *xp_keyed(PyObject *dict, PyObject *key) {
    bool is_dict = dict && xp_has_flag(dict, XP_TYPE_IS_DICT);
    return is_dict ? xp_object_in(xp_dict_item(dict, key)) : NULL;
}

static bool find_slot(PyObject *code, PyObject *name, struct xp_slot *slot) {
    for (size_t index = 0; index < variable_count; index++)
        if (variables[index].code == code && variables[index].name == name) {
            *slot = variables[index].slot;
            return variables[index].exists;
        }
    *slot = (struct xp_slot){0};
    bool exists = xp_variable_slot(code, name, slot);
    if (variable_count < KNOWN_VARIABLES)
        variables[variable_count++] = (typeof(*variables)){xp_py_keep(code), name, *slot, exists};
    return exists;
}

PyObject *xp_variable(PyObject *name) {
    PyObject *frame = xp_py.PyEval_GetFrame();
    if (frame && xp_py.minor >= FIRST_WITH_GET_VARIABLE) {
        PyObject *found = xp_py.PyFrame_GetVar(frame, name);
        xp_py.PyErr_Clear();
        return found;
    }
    /* Asking an older CPython would leave a copy of all the variables in the frame. */
    XP_OWNED code = frame ? xp_py.PyFrame_GetCode(frame) : NULL;
    struct xp_slot slot;
    return code && find_slot(code, name, &slot) ? xp_py_keep(xp_parameter(frame, slot)) : NULL;
}

bool xp_is_running(const char *start) {
    PyObject *frame = xp_py.PyEval_GetFrame();
    XP_OWNED code = frame ? xp_py.PyFrame_GetCode(frame) : NULL;
    XP_OWNED name = code ? xp_native_attribute(code, code->type, xp_task_names.co_name) : NULL;
    const char *chars = xp_py_is(name, xp_py.PyUnicode_Type) ? xp_ascii_of(name) : NULL;
    return chars && !strncmp(chars, start, strlen(start));
}

bool xp_is_text(const PyObject *object, const char *text) {
    const char *chars = xp_py_is(object, xp_py.PyUnicode_Type) ? xp_ascii_of(object) : NULL;
    return chars && !strcmp(chars, text);
}

/* Returns the value of an int of any class, such as HTTPStatus or bool, or else -1. */
static long long integer_in(PyObject *number) {
    int overflow;
    return number && xp_has_flag(number, XP_TYPE_IS_INT)
               ? xp_py.PyLong_AsLongLongAndOverflow(number, &overflow)
               : -1;
}

bool xp_is_true(PyObject *object) {
    return integer_in(object) > 0;
}

uint16_t xp_status_in(PyObject *number) {
    long long status = integer_in(number);
    return status >= 100 && status <= 999 ? (uint16_t)status : 0;
}

static bool is_socket(const PyObject *object) {
    for (const struct xp_type *type = object->type; type; type = type->base)
        if (xp_is_native_type(type, "_socket.socket"))
            return true;
    return false;
}

/* Calls a method with one argument, or with none if that is NULL. It may leave an exception. */
static PyObject *call_method(PyObject *object, PyObject *name, PyObject *argument) {
    XP_OWNED method = xp_py.PyObject_GetAttr(object, name);
    return method ? xp_py.PyObject_CallFunctionObjArgs(method, argument, NULL) : NULL;
}

/* Asks a transport of uvloop's, which stores its descriptor only in C. Its methods are compiled. */
static int descriptor_of_uvloop(PyObject *transport) {
    XP_OWNED socket = call_method(transport, xp_http_names.get_extra_info, xp_http_names.socket);
    bool is_compiled = socket && is_compiled_in(socket, "uvloop.loop.");
    XP_OWNED number = is_compiled ? call_method(socket, xp_http_names.fileno, NULL) : NULL;
    xp_py.PyErr_Clear();
    return (int)integer_in(number);
}

static int descriptor_at(PyObject *holder, int depth) {
    /* These lead from a request, a protocol or a wrapper towards its socket. */
    PyObject *const links[] = {xp_http_names.transport,  xp_http_names.unreader,
                               xp_http_names.sock,       xp_http_names._sock,
                               xp_http_names._transport, xp_http_names._ssl_protocol};
    if (is_socket(holder))
        return *(const int *)(holder + 1);
    if (is_compiled_in(holder, "uvloop.loop."))
        return descriptor_of_uvloop(holder);
    XP_OWNED number = xp_stored(holder, xp_http_names._sock_fd);
    if (number)
        return (int)integer_in(number);
    for (size_t index = 0; depth < DEEPEST_HOLDER && index < sizeof(links) / sizeof(*links);
         index++) {
        XP_OWNED held = xp_stored(holder, links[index]);
        if (held && held != xp_py._Py_NoneStruct)
            return descriptor_at(held, depth + 1);
    }
    return -1;
}

int xp_descriptor_in(PyObject *holder) {
    return holder ? descriptor_at(holder, 0) : -1;
}
