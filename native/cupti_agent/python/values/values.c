/* SPDX-License-Identifier: Apache-2.0 */
#include "python/values/values.h"

#include "python/spans.h"
#include "python/values/attributes.h"
#include "python/values/conditions.h"
#include "python/values/encoding.h"
#include "python/values/items.h"
#include "python/values/outline.h"

struct step {
    unsigned type;     /* an xp_step */
    PyObject *operand; /* a new reference to the name, the key or the index */
    struct xp_lookup lookup;
};

struct value {
    PyObject *parameter; /* None for the result */
    int is_key, step_count, condition_count;
    struct step steps[XP_MOST_STEPS];
    struct xp_condition conditions[XP_MOST_CONDITIONS];
    /* These are the xp_why that have been outlined, in the recording with this epoch. */
    uint32_t outlined, outlined_epoch;
};

bool xp_values_are_wanted;
static struct value values[XP_MOST_VALUES];
static unsigned value_count;
/* This owns the other objects that `values` refers to. */
static PyObject *configuration;
static ssize_t extra_index = -1;
static char buffer[XP_LONGEST_VALUES];

static bool parse_value(struct value *value, PyObject *description) {
    PyObject *steps, *conditions;
    *value = (struct value){0};
    if (!xp_py.PyArg_ParseTuple(description, "OO!O!p", &value->parameter, xp_py.PyTuple_Type,
                                &steps, xp_py.PyTuple_Type, &conditions, &value->is_key) ||
        xp_size_of(steps) > XP_MOST_STEPS || xp_size_of(conditions) > XP_MOST_CONDITIONS)
        return false;
    for (; value->step_count < xp_size_of(steps); value->step_count++) {
        struct step *step = &value->steps[value->step_count];
        if (!xp_py.PyArg_ParseTuple(xp_py.PyTuple_GetItem(steps, value->step_count), "IO",
                                    &step->type, &step->operand))
            return false;
        /* The program's own names are interned, and the same object is found fastest. */
        xp_py_keep(step->operand);
        if (xp_py_is(step->operand, xp_py.PyUnicode_Type))
            xp_py.PyUnicode_InternInPlace(&step->operand);
    }
    for (; value->condition_count < xp_size_of(conditions); value->condition_count++) {
        struct xp_condition *condition = &value->conditions[value->condition_count];
        PyObject *text;
        if (!xp_py.PyArg_ParseTuple(xp_py.PyTuple_GetItem(conditions, value->condition_count),
                                    "IdO", &condition->allowed, &condition->number, &text))
            return false;
        bool has_text = xp_py_is(text, xp_py.PyBytes_Type);
        condition->text = has_text ? xp_py.PyBytes_AsString(text) : NULL;
        condition->text_bytes = has_text ? xp_size_of(text) : -1;
    }
    return true;
}

enum xp_python_state xp_values_init(PyObject *described) {
    ssize_t count = xp_py.PyTuple_Size(described);
    if (!count && !(xp_python.options & XP_LABEL_ARGS))
        return XP_PYTHON_HOOKED;
    if (!xp_parameters_init() || (count && !xp_objects_init()))
        return xp_py.PyErr_Occurred() ? XP_PYTHON_FAILED : XP_PYTHON_UNSUPPORTED;
    if (count && extra_index < 0)
        extra_index = xp_py.PyUnstable_Eval_RequestCodeExtraIndex(NULL);
    if (count < 0 || count > XP_MOST_VALUES || (count && extra_index < 0))
        return XP_PYTHON_FAILED;
    configuration = xp_py_keep(described);
    for (; value_count < count; value_count++)
        if (!parse_value(&values[value_count], xp_py.PyTuple_GetItem(described, value_count)))
            return XP_PYTHON_FAILED;
    xp_values_are_wanted = count;
    return XP_PYTHON_HOOKED;
}

/* Leaves nothing that refers to a freed object, for a call that began under an earlier recording.
 */
static void forget_values(void) {
    memset(values, 0, value_count * sizeof(values[0]));
    configuration = NULL;
    xp_values_are_wanted = false;
    value_count = 0;
}

void xp_values_deinit(void) {
    XP_OWNED old = configuration;
    for (unsigned index = 0; index < value_count; index++)
        for (int step = 0; step < values[index].step_count; step++)
            xp_py.Py_DecRef(values[index].steps[step].operand);
    forget_values();
}

void xp_values_abandon(void) {
    forget_values();
    extra_index = -1;
}

/* Returns the position of a parameter, or -1. */
static ssize_t position_of(PyObject *parameter, PyObject *parameters) {
    for (ssize_t position = 0; position < xp_size_of(parameters); position++)
        if (xp_py.PyUnicode_Compare(xp_py.PyTuple_GetItem(parameters, position), parameter) == 0)
            return position;
    return -1;
}

unsigned xp_values_bind(PyObject *code, PyObject *parameters, unsigned wanted) {
    struct xp_binding binding = {0};
    for (unsigned index = 0; index < value_count; index++) {
        PyObject *parameter = values[index].parameter;
        bool is_result = parameter == xp_py._Py_NoneStruct;
        ssize_t position = is_result || !parameters ? -1 : position_of(parameter, parameters);
        struct xp_slot slot;
        if (is_result) {
            binding.at_return |= wanted & 1 << index;
        } else if (position >= 0 && xp_variable_slot(code, parameter, &slot)) {
            binding.at_start |= wanted & 1 << index;
            binding.slots[index] = slot;
        }
    }
    /* Few bindings differ, so the registry keeps them, and the code needs only a number. */
    uintptr_t number =
        xp_registry_add((struct xp_text){.chars = &binding, .bytes = sizeof(binding)});
    if (xp_py.PyUnstable_Code_SetExtra(code, extra_index, (void *)number))
        xp_py.PyErr_Clear();
    return binding.at_start | binding.at_return;
}

const struct xp_binding *xp_values_binding(PyObject *code) {
    static const struct xp_binding none;
    void *number = NULL;
    xp_py.PyUnstable_Code_GetExtra(code, extra_index, &number);
    return number ? (const void *)xp_registry_at((uint32_t)(uintptr_t)number)->chars : &none;
}

/* Tells xprobe about the object at which a value first fell short for some reason. `step` is the
 * one that could not be taken from it, or the count of steps. */
static __attribute__((noinline)) void outline(unsigned index, enum xp_why why, int step,
                                              PyObject *object) {
    struct value *value = &values[index];
    if (value->outlined_epoch != xp_python.epoch)
        value->outlined = 0;
    value->outlined_epoch = xp_python.epoch;
    if (value->outlined & 1u << why)
        return;
    PyObject *next_name = NULL, *last_name = NULL;
    for (int later = step; later < value->step_count; later++) {
        if (xp_py_is(value->steps[later].operand, xp_py.PyUnicode_Type))
            last_name = value->steps[later].operand;
        next_name = next_name ? next_name : last_name;
    }
    xp_python_write(&(struct xp_draft){.type = XP_ENTRY_OUTLINE,
                                       .id = index | why << 8 | (unsigned)step << 16,
                                       .text = xp_outline(object, next_name, last_name)});
    /* It is not tried again if the ring was full, since it takes a while. */
    value->outlined |= 1u << why;
}

static inline struct xp_found take_step(struct xp_found from, struct step *step) {
    if (step->type == XP_STEP_ITEM)
        return xp_item(from, step->operand);
    if (step->type == XP_STEP_LENGTH)
        return xp_length(from);
    return xp_object_in(from) ? xp_attribute_again(from.object, step->operand, &step->lookup)
                              : xp_not_found(XP_WHY_NO_ATTRIBUTE);
}

/* Writes a value's head and its item, and returns their end. If there is no `root` to start from,
 * `why` is the reason. */
static char *write_value(char *out, unsigned index, PyObject *root, enum xp_why why) {
    struct value *value = &values[index];
    struct xp_found found = root ? (struct xp_found){.object = root} : xp_not_found(why);
    PyObject *owned = NULL;
    for (int step = 0; step < value->step_count && !found.why; step++) {
        struct xp_found next = take_step(found, &value->steps[step]);
        if (next.why)
            outline(index, next.why, step, xp_object_in(found));
        /* Whatever has parts is also held by the program, and so outlives this reference. */
        if (owned)
            xp_py.Py_DecRef(owned);
        owned = xp_object_in(found = next);
    }
    char *end = xp_encode(out + sizeof(struct xp_value_head), found, value->is_key, &why);
    if (why == XP_WHY_OBJECT || (why > XP_WHY_OBJECT && !found.why))
        outline(index, why, value->step_count, found.object);
    if (owned)
        xp_py.Py_DecRef(owned);
    memcpy(out, &(struct xp_value_head){(__u8)index, why}, sizeof(struct xp_value_head));
    return end;
}

static bool fails_where(const struct value *value, const char *item) {
    for (int index = 0; index < value->condition_count; index++)
        if (xp_condition_fails(&value->conditions[index], item))
            return true;
    return false;
}

static void count_left_out(void) {
    XP_RING_OF(xp_python.epoch);
    if (ring && !xp_load(&ring->are_totals_suspended, RELAXED))
        ring->python.left_out++;
}

bool xp_values_read_start(const struct xp_binding *binding, const void *frame,
                          struct xp_bytes *read) {
    char *out = buffer;
    for (unsigned rest = binding->at_start; rest; rest &= rest - 1) {
        unsigned index = (unsigned)__builtin_ctz(rest);
        PyObject *root = frame ? xp_parameter(frame, binding->slots[index]) : NULL;
        const char *item = out + sizeof(struct xp_value_head);
        out = write_value(out, index, root, XP_WHY_NO_FRAME);
        if (fails_where(&values[index], item)) {
            count_left_out();
            return false;
        }
    }
    *read = (struct xp_bytes){buffer, (uint32_t)(out - buffer)};
    return true;
}

struct xp_bytes xp_values_read_return(unsigned wanted, PyObject *result, bool is_cython) {
    char *out = buffer;
    /* Cython reports None in place of a result of one of C's types. */
    for (unsigned rest = wanted; rest; rest &= rest - 1)
        out = write_value(out, (unsigned)__builtin_ctz(rest), is_cython ? NULL : result,
                          is_cython ? XP_WHY_NO_FRAME : XP_WHY_NO_RESULT);
    return (struct xp_bytes){buffer, (uint32_t)(out - buffer)};
}
