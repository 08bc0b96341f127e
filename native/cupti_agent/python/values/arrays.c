/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/arrays.h"

#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { MOST_INLINE_DIMENSIONS = 5, MOST_DIMENSIONS = 64 };

/* These are the starts of PyArrayObject and PyArray_Descr, which NumPy 1 and 2 share. */
struct numpy_dtype {
    PyObject head;
    const struct xp_type *scalar_type;
};

struct numpy_array {
    PyObject head;
    void *data;
    int dimensions;
    const int64_t *sizes;
    void *strides, *base;
    const struct numpy_dtype *dtype;
};

/* This is the end of c10::TensorImpl, from sizes_and_strides_ on. */
struct tensor {
    uint64_t dimensions;
    union {
        const int64_t *outside;
        int64_t inside[2 * MOST_INLINE_DIMENSIONS];
    } sizes;
    int64_t storage_offset, elements;
    uint16_t dtype;
    union {
        struct { /* This is a std::optional, from PyTorch 2.2. */
            int8_t type, index, is_set;
        } device;
        struct { /* This is a c10::optional. */
            int8_t is_set, type, index;
        } old_device;
    };
    uint8_t layout_bits, policy_bits;
};

/* With these bits of `policy_bits`, a tensor works out its sizes or its device when it is asked. */
enum { HAS_CUSTOM_SIZES = 1 << 3, HAS_SYMBOLIC_SIZES = 1 << 4, HAS_CUSTOM_DEVICE = 1 << 7 };

/* These follow c10::ScalarType and c10::DeviceType, whose numbers are in saved models. */
static const char *const DTYPES[] = {
    "uint8",           "int8",
    "int16",           "int32",
    "int64",           "float16",
    "float32",         "float64",
    "complex32",       "complex64",
    "complex128",      "bool",
    "qint8",           "quint8",
    "qint32",          "bfloat16",
    "quint4x2",        "quint2x4",
    "bits1x8",         "bits2x4",
    "bits4x2",         "bits8",
    "bits16",          "float8_e5m2",
    "float8_e4m3fn",   "float8_e5m2fnuz",
    "float8_e4m3fnuz", "uint16",
    "uint32",          "uint64",
};
static const char *const DEVICES[] = {
    [0] = "cpu",  [1] = "cuda", [6] = "hip",   [9] = "xla",
    [12] = "xpu", [13] = "mps", [14] = "meta", [15] = "hpu",
};

/* Both types are static, and so keep their addresses once they have been seen. */
static const struct xp_type *array_base, *tensor_base;
/* PyTorch 2.2 gave that base a new name, as well as laying out the device anew. */
static const char OLD_TENSOR_BASE[] = "torch._C._TensorBase";

bool xp_is_array_base(const struct xp_type *type) {
    if (type == array_base || type == tensor_base)
        return true;
    if (xp_is_native_type(type, "numpy.ndarray"))
        array_base = type;
    else if (xp_is_native_type(type, "torch._C.TensorBase") ||
             xp_is_native_type(type, OLD_TENSOR_BASE))
        tensor_base = type;
    return type == array_base || type == tensor_base;
}

/* Finds the part of a tensor that has its sizes. What comes before that part differs between
 * releases of PyTorch, but always ends with a pointer back to the Python object. */
static const struct tensor *tensor_of(const PyObject *object) {
    enum { FURTHEST_POINTER_BACK = 10, SIZE_WITH_FLAG = 48 };
    const uintptr_t *fields = (const uintptr_t *)(object + 1);
    /* Older releases have a flag before the pointer, which says whether that is borrowed. */
    bool has_flag = fields[0] <= 1 || tensor_base->basic_size == SIZE_WITH_FLAG;
    const uintptr_t *words = (const uintptr_t *)fields[has_flag];
    for (int index = 0; words && index <= FURTHEST_POINTER_BACK; index++)
        if ((words[index] & ~(uintptr_t)1) == (uintptr_t)object)
            return (const struct tensor *)&words[index + 1];
    return NULL;
}

/* Says whether these fields could be a tensor's. In a release that has moved them they hardly
 * could, and then no pointer among them may be followed. */
static bool is_plausible(const struct tensor *tensor) {
    enum { MOST_DTYPES = 256, LOWEST_ADDRESS = 65536 };
    uintptr_t outside = (uintptr_t)tensor->sizes.outside;
    return tensor->dimensions <= MOST_DIMENSIONS && tensor->storage_offset >= 0 &&
           tensor->elements >= 0 && tensor->dtype < MOST_DTYPES &&
           (tensor->device.is_set == 1 || tensor->old_device.is_set == 1) &&
           (tensor->dimensions <= MOST_INLINE_DIMENSIONS ||
            (outside >= LOWEST_ADDRESS && outside % sizeof(int64_t) == 0));
}

/* Returns a tensor's stored shape. That the sizes multiply to its number of elements shows that
 * this release lays the tensor out as expected. */
static struct xp_found shape_of(const struct tensor *tensor) {
    if (!tensor || !is_plausible(tensor) ||
        tensor->policy_bits & (HAS_CUSTOM_SIZES | HAS_SYMBOLIC_SIZES))
        return xp_not_found(XP_WHY_NOT_STORED);
    int dimensions = (int)tensor->dimensions;
    const int64_t *sizes =
        dimensions > MOST_INLINE_DIMENSIONS ? tensor->sizes.outside : tensor->sizes.inside;
    uint64_t elements = 1;
    for (int index = 0; index < dimensions; index++)
        elements *= (uint64_t)sizes[index];
    if (elements != (uint64_t)tensor->elements)
        return xp_not_found(XP_WHY_NOT_STORED);
    return xp_found_shape(sizes, dimensions);
}

static struct xp_found found_text(const char *text) {
    return xp_found_new(xp_py.PyUnicode_DecodeUTF8(text, (ssize_t)strlen(text), "replace"));
}

static struct xp_found dtype_of(const struct tensor *tensor) {
    char name[32] = "torch.";
    if (tensor->dtype >= COUNT_OF(DTYPES))
        return xp_not_found(XP_WHY_NOT_STORED);
    return found_text(strcat(name, DTYPES[tensor->dtype]));
}

static struct xp_found device_of(const struct tensor *tensor) {
    bool is_old = strcmp(tensor_base->name, OLD_TENSOR_BASE) == 0;
    int is_set = is_old ? tensor->old_device.is_set : tensor->device.is_set;
    int index = is_old ? tensor->old_device.index : tensor->device.index;
    uint8_t number = (uint8_t)(is_old ? tensor->old_device.type : tensor->device.type);
    const char *type = number < COUNT_OF(DEVICES) ? DEVICES[number] : NULL;
    char name[16];
    if (!type || is_set != 1 || tensor->policy_bits & HAS_CUSTOM_DEVICE)
        return xp_not_found(XP_WHY_NOT_STORED);
    if (index < 0)
        return found_text(type);
    snprintf(name, sizeof(name), "%s:%d", type, index);
    return found_text(name);
}

/* Names an array's dtype after its scalars, in the same way for NumPy 1 and 2. */
static struct xp_found array_dtype_of(const struct numpy_array *array) {
    static const char *const NAMES[][2] = {
        {"bool_", "bool"},   {"object_", "object"}, {"str_", "str"},
        {"bytes_", "bytes"}, {"longlong", "int64"}, {"ulonglong", "uint64"},
    };
    if (!array->dtype->scalar_type)
        return xp_not_found(XP_WHY_NOT_STORED);
    const char *name = xp_short_name(array->dtype->scalar_type);
    for (size_t index = 0; index < COUNT_OF(NAMES); index++)
        if (*name == *NAMES[index][0] && strcmp(name, NAMES[index][0]) == 0)
            return found_text(NAMES[index][1]);
    return found_text(name);
}

struct xp_found xp_array_attribute(PyObject *object, const struct xp_type *base, const char *name) {
    const struct numpy_array *array = base == array_base ? (const void *)object : NULL;
    const struct tensor *tensor = array ? NULL : tensor_of(object);
    struct xp_found shape =
        array ? xp_found_shape(array->sizes, array->dimensions) : shape_of(tensor);
    if (strcmp(name, "shape") == 0)
        return shape;
    if (strcmp(name, "ndim") == 0)
        return shape.why ? shape : xp_found_new(xp_py.PyLong_FromLongLong(shape.dimensions));
    if (strcmp(name, "dtype") == 0 && array)
        return array_dtype_of(array);
    if (strcmp(name, "dtype") == 0)
        return shape.why ? shape : dtype_of(tensor);
    if (strcmp(name, "device") == 0 && array)
        return found_text("cpu");
    if (strcmp(name, "device") == 0)
        return shape.why ? shape : device_of(tensor);
    return xp_not_found(XP_WHY_PROPERTY);
}

struct xp_found xp_array_length(PyObject *object, const PyObject *method) {
    struct xp_type *base = xp_type_of(object), *child = NULL;
    while (base && !xp_is_array_base(base))
        child = base, base = base->base;
    /* torch.Tensor, the base's child, has a __len__ in Python that returns the first size. */
    struct xp_type *standard = base == tensor_base && child ? child : base;
    if (!base || xp_class_item(standard, xp_known_names.__len__) != method)
        return xp_not_found(XP_WHY_OWN_CODE);
    struct xp_found shape = xp_array_attribute(object, base, "shape");
    if (shape.why || !shape.dimensions)
        return xp_not_found(shape.why ? shape.why : XP_WHY_UNSUITED);
    return xp_found_new(xp_py.PyLong_FromLongLong(shape.sizes[0]));
}

PyObject *xp_array_scalar(PyObject *object) {
    static const char PREFIX[] = "numpy.";
    const struct xp_type *type = xp_type_of(object);
    if (type->flags & XP_TYPE_IS_ON_HEAP || strncmp(type->name, PREFIX, sizeof(PREFIX) - 1))
        return NULL;
#define CONVERT(suffix, c_type, make)                                                              \
    if (strcmp(type->name + sizeof(PREFIX) - 1, suffix) == 0)                                      \
        return xp_found_new(xp_py.make(*(const c_type *)(object + 1))).object;
    CONVERT("int64", int64_t, PyLong_FromLongLong)
    CONVERT("longlong", int64_t, PyLong_FromLongLong)
    CONVERT("ulonglong", uint64_t, PyLong_FromUnsignedLongLong)
    CONVERT("int32", int32_t, PyLong_FromLongLong)
    CONVERT("int16", int16_t, PyLong_FromLongLong)
    CONVERT("int8", int8_t, PyLong_FromLongLong)
    CONVERT("uint64", uint64_t, PyLong_FromUnsignedLongLong)
    CONVERT("uint32", uint32_t, PyLong_FromLongLong)
    CONVERT("uint16", uint16_t, PyLong_FromLongLong)
    CONVERT("uint8", uint8_t, PyLong_FromLongLong)
    CONVERT("float32", float, PyFloat_FromDouble)
    CONVERT("bool", uint8_t, PyBool_FromLong)
    CONVERT("bool_", uint8_t, PyBool_FromLong)
    return NULL;
}
