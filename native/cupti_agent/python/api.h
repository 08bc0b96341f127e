/* SPDX-License-Identifier: Apache-2.0 */
/* Finds CPython's C API at run time, so that one agent serves every version and links none.
 * Everything but xp_py_load needs the GIL. */
#ifndef XPROBE_AGENT_PYTHON_API_H
#define XPROBE_AGENT_PYTHON_API_H

#include <sys/types.h>

#include "core/common.h"

typedef struct {
    ssize_t references;
    void *type;
} PyObject;
typedef struct PyThreadState PyThreadState;
typedef struct {
    const char *name;
    void *function;
    int flags;
    const char *doc;
} PyMethodDef;
typedef int xp_py_profiler(PyObject *self, PyObject *frame, int what, PyObject *argument);

enum { METH_FASTCALL = 0x80, CO_OPTIMIZED = 1, CO_VARARGS = 4, CO_VARKEYWORDS = 8 };
enum { CO_RESUMABLE = 0x20 | 0x80 | 0x200 };

#define XP_PY_FUNCTIONS(X)                                                                         \
    X(int, PyArg_ParseTuple, PyObject *, const char *, ...)                                        \
    X(PyObject *, PyBool_FromLong, long)                                                           \
    X(char *, PyByteArray_AsString, PyObject *)                                                    \
    X(char *, PyBytes_AsString, PyObject *)                                                        \
    X(PyObject *, PyBytes_FromStringAndSize, const char *, ssize_t)                                \
    X(ssize_t, PyBytes_Size, PyObject *)                                                           \
    X(PyObject *, PyCFunction_NewEx, PyMethodDef *, PyObject *, PyObject *)                        \
    X(PyObject *, PyDict_GetItem, PyObject *, PyObject *)                                          \
    X(PyObject *, PyDict_GetItemString, PyObject *, const char *)                                  \
    X(PyObject *, PyDict_GetItemWithError, PyObject *, PyObject *)                                 \
    X(int, PyDict_Next, PyObject *, ssize_t *, PyObject **, PyObject **)                           \
    X(int, PyDict_SetItem, PyObject *, PyObject *, PyObject *)                                     \
    X(int, PyDict_SetItemString, PyObject *, const char *, PyObject *)                             \
    X(ssize_t, PyDict_Size, PyObject *)                                                            \
    X(void, PyErr_Clear, void)                                                                     \
    X(int, PyErr_ExceptionMatches, PyObject *)                                                     \
    X(void, PyErr_GetExcInfo, PyObject **, PyObject **, PyObject **)                               \
    X(int, PyErr_GivenExceptionMatches, PyObject *, PyObject *)                                    \
    X(PyObject *, PyErr_Occurred, void)                                                            \
    X(void, PyErr_SetInterrupt, void)                                                              \
    X(PyObject *, PyEval_GetFrame, void)                                                           \
    X(PyObject *, PyEval_GetGlobals, void)                                                         \
    X(void, PyEval_RestoreThread, PyThreadState *)                                                 \
    X(PyThreadState *, PyEval_SaveThread, void)                                                    \
    X(double, PyFloat_AsDouble, PyObject *)                                                        \
    X(PyObject *, PyFloat_FromDouble, double)                                                      \
    X(PyObject *, PyFunction_GetCode, PyObject *)                                                  \
    X(int, PyGILState_Check, void)                                                                 \
    X(int, PyGILState_Ensure, void)                                                                \
    X(void, PyGILState_Release, int)                                                               \
    X(PyObject *, PyImport_ImportModule, const char *)                                             \
    X(void *, PyInterpreterState_Main, void)                                                       \
    X(PyThreadState *, PyInterpreterState_ThreadHead, void *)                                      \
    X(long, PyLong_AsLong, PyObject *)                                                             \
    X(long long, PyLong_AsLongLongAndOverflow, PyObject *, int *)                                  \
    X(unsigned long long, PyLong_AsUnsignedLongLongMask, PyObject *)                               \
    X(void *, PyLong_AsVoidPtr, PyObject *)                                                        \
    X(PyObject *, PyLong_FromLongLong, long long)                                                  \
    X(PyObject *, PyLong_FromUnsignedLongLong, unsigned long long)                                 \
    X(PyObject *, PyLong_FromVoidPtr, const void *)                                                \
    X(PyObject *, PyMarshal_ReadObjectFromString, const char *, ssize_t)                           \
    X(PyObject *, PyModule_GetFilenameObject, PyObject *)                                          \
    X(PyObject *, PyObject_CallFunctionObjArgs, PyObject *, ...)                                   \
    X(PyObject *, PyObject_CallMethod, PyObject *, const char *, const char *, ...)                \
    X(PyObject *, PyObject_GetAttr, PyObject *, PyObject *)                                        \
    X(PyObject *, PyObject_GetAttrString, PyObject *, const char *)                                \
    X(ssize_t, PyObject_Size, PyObject *)                                                          \
    X(int, PyRun_SimpleStringFlags, const char *, void *)                                          \
    X(PyObject *, PyRun_StringFlags, const char *, int, PyObject *, PyObject *, void *)            \
    X(int, PySequence_DelItem, PyObject *, ssize_t)                                                \
    X(PyObject *, PySequence_GetItem, PyObject *, ssize_t)                                         \
    X(PyObject *, PySequence_GetSlice, PyObject *, ssize_t, ssize_t)                               \
    X(PyObject *, PySys_GetObject, const char *)                                                   \
    X(int, PySys_SetObject, const char *, PyObject *)                                              \
    X(void, PyThreadState_Clear, PyThreadState *)                                                  \
    X(void, PyThreadState_Delete, PyThreadState *)                                                 \
    X(PyThreadState *, PyThreadState_Get, void)                                                    \
    X(PyThreadState *, PyThreadState_New, void *)                                                  \
    X(PyThreadState *, PyThreadState_Next, PyThreadState *)                                        \
    X(PyObject *, PyTuple_GetItem, PyObject *, ssize_t)                                            \
    X(ssize_t, PyTuple_Size, PyObject *)                                                           \
    X(PyObject *, PyType_GenericAlloc, void *, ssize_t)                                            \
    X(int, PyType_IsSubtype, const void *, const void *)                                           \
    X(void, PyType_Modified, void *)                                                               \
    X(PyObject *, PyUnicode_AsEncodedString, PyObject *, const char *, const char *)               \
    X(const char *, PyUnicode_AsUTF8AndSize, PyObject *, ssize_t *)                                \
    X(int, PyUnicode_Compare, PyObject *, PyObject *)                                              \
    X(PyObject *, PyUnicode_DecodeUTF8, const char *, ssize_t, const char *)                       \
    X(PyObject *, PyUnicode_InternFromString, const char *)                                        \
    X(void, PyUnicode_InternInPlace, PyObject **)                                                  \
    X(PyObject *, PyWeakref_NewRef, PyObject *, PyObject *)                                        \
    X(int, Py_AddPendingCall, int (*)(void *), void *)                                             \
    X(int, Py_AtExit, void (*)(void))                                                              \
    X(PyObject *, Py_BuildValue, const char *, ...)                                                \
    X(void, Py_DecRef, PyObject *)                                                                 \
    X(const char *, Py_GetVersion, void)                                                           \
    X(void, Py_IncRef, PyObject *)                                                                 \
    X(int, Py_IsInitialized, void)

/* Lists the functions that some versions of CPython lack. Each is called only in the versions that
 * have it. */
#define XP_PY_VERSIONED_FUNCTIONS(X)                                                               \
    X(int, PyContextVar_Get, PyObject *, PyObject *, PyObject **)                                  \
    X(int, PyContext_Enter, PyObject *)                                                            \
    X(int, PyContext_Exit, PyObject *)                                                             \
    X(PyObject *, PyContext_New, void)                                                             \
    X(PyObject *, PyFrame_GetBack, PyObject *)                                                     \
    X(PyObject *, PyFrame_GetCode, PyObject *)                                                     \
    X(PyObject *, PyFrame_GetGenerator, PyObject *)                                                \
    X(PyObject *, PyFrame_GetVar, PyObject *, PyObject *)                                          \
    X(void, PyFunction_SetVectorcall, PyObject *, void *)                                          \
    X(int, PyGC_Disable, void)                                                                     \
    X(int, PyGC_Enable, void)                                                                      \
    X(PyObject *, PyInit_gc, void)                                                                 \
    X(void *, PyInterpreterState_Get, void)                                                        \
    X(PyObject *, PyThreadState_GetFrame, PyThreadState *)                                         \
    X(uint64_t, PyThreadState_GetID, PyThreadState *)                                              \
    X(int, PyUnstable_Code_GetExtra, PyObject *, ssize_t, void **)                                 \
    X(int, PyUnstable_Code_SetExtra, PyObject *, ssize_t, void *)                                  \
    X(ssize_t, PyUnstable_Eval_RequestCodeExtraIndex, void *)                                      \
    X(int, _PyEval_SetProfile, PyThreadState *, xp_py_profiler *, PyObject *)                      \
    X(size_t, _PyLong_NumBits, PyObject *)                                                         \
    X(PyObject *, _PyObject_GenericGetAttrWithDict, PyObject *, PyObject *, PyObject *, int)       \
    X(PyObject **, _PyObject_GetDictPtr, PyObject *)                                               \
    X(PyObject *, _PyType_Lookup, void *, PyObject *)

#define XP_PY_OBJECTS(X)                                                                           \
    X(PyAsyncGen_Type)                                                                             \
    X(PyBaseObject_Type)                                                                           \
    X(PyBool_Type)                                                                                 \
    X(PyByteArray_Type)                                                                            \
    X(PyBytes_Type)                                                                                \
    X(PyCFunction_Type)                                                                            \
    X(PyCell_Type)                                                                                 \
    X(PyCode_Type)                                                                                 \
    X(PyContext_Type)                                                                              \
    X(PyCoro_Type)                                                                                 \
    X(PyDict_Type)                                                                                 \
    X(PyExc_KeyboardInterrupt)                                                                     \
    X(PyExc_OSError)                                                                               \
    X(PyFloat_Type)                                                                                \
    X(PyFrozenSet_Type)                                                                            \
    X(PyFunction_Type)                                                                             \
    X(PyGen_Type)                                                                                  \
    X(PyGetSetDescr_Type)                                                                          \
    X(PyList_Type)                                                                                 \
    X(PyLong_Type)                                                                                 \
    X(PyMemberDescr_Type)                                                                          \
    X(PyMethodDescr_Type)                                                                          \
    X(PyMethod_Type)                                                                               \
    X(PyModule_Type)                                                                               \
    X(PyObject_GenericGetAttr)                                                                     \
    X(PyProperty_Type)                                                                             \
    X(PySet_Type)                                                                                  \
    X(PyTuple_Type)                                                                                \
    X(PyType_Type)                                                                                 \
    X(PyUnicode_Type)                                                                              \
    X(PyWrapperDescr_Type)                                                                         \
    X(_Py_NoneStruct)

#define XP_PY_FUNCTION_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
#define XP_PY_OBJECT_MEMBER(name) void *name;
extern struct xp_py {
    XP_PY_FUNCTIONS(XP_PY_FUNCTION_MEMBER)
    XP_PY_VERSIONED_FUNCTIONS(XP_PY_FUNCTION_MEMBER)
    XP_PY_OBJECTS(XP_PY_OBJECT_MEMBER)
    /* This is the x of 3.x, or 0 if the version is not supported. */
    unsigned minor;
} xp_py __attribute__((visibility("hidden")));

/* Fills in xp_py, and returns whether that worked. `path` is libpython, for a program that has
 * loaded it privately, or else empty. */
bool xp_py_load(const char *path);

static inline void xp_py_release(PyObject *const *object) {
    xp_py.Py_DecRef(*object);
}

/* Declares a new reference, or NULL, that is released at the end of its block. */
#define XP_OWNED __attribute__((cleanup(xp_py_release))) PyObject *const

static inline PyObject *xp_py_keep(PyObject *object) {
    xp_py.Py_IncRef(object);
    return object;
}

/* Releases a call's result, and says whether the call succeeded. */
static inline bool xp_py_done(PyObject *result) {
    xp_py.Py_DecRef(result);
    return result;
}

static inline bool xp_py_is(const PyObject *object, const void *exact_type) {
    return object && object->type == exact_type;
}

static inline void *xp_py_field(const void *object, size_t offset) {
    return *(void *const *)((const char *)object + offset);
}

/* This is the start of a built-in function or method, whose type is PyCFunction_Type. */
struct xp_builtin {
    PyObject head;
    PyMethodDef *definition;
    PyObject *self;
};

static inline const struct xp_builtin *xp_builtin_of(const PyObject *function) {
    return (const struct xp_builtin *)function;
}

static inline const char *xp_py_type_name(const void *type) {
    return xp_py_field(type, 24);
}

/* These two read an attribute. They accept a NULL object, and leave no exception set. On failure
 * the first returns NULL and the second -1. */
PyObject *xp_py_attribute(PyObject *object, const char *name);
long xp_py_number(PyObject *object, const char *name);

static inline PyObject *xp_py_evaluate(const char *expression, PyObject *globals) {
    enum { EVAL_INPUT = 258 };
    return xp_py.PyRun_StringFlags(expression, EVAL_INPUT, globals, globals, NULL);
}

/* Wraps a C function as a Python one. The object is made once and never freed, since a thread may
 * still be in it after it has been unregistered. */
struct xp_py_builtin {
    PyMethodDef definition;
    PyObject *object;
    unsigned life;
};
#define XP_PY_BUILTIN(function) {{"xprobe_" #function, function, METH_FASTCALL, NULL}, NULL, 0}
PyObject *xp_py_builtin(struct xp_py_builtin *builtin);

/* This numbers the interpreter's lives, from 1. It goes up when an embedded interpreter is
 * finalised, and all its objects go. */
extern unsigned xp_py_life __attribute__((visibility("hidden")));

#endif
