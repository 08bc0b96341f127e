/* SPDX-License-Identifier: Apache-2.0 */
/* Reads NumPy's arrays and PyTorch's tensors from their memory. Their own getters will not do:
 * those allocate a tuple, and PyTorch's also call __torch_function__ and add to a JIT trace. */
#ifndef XPROBE_AGENT_PYTHON_VALUES_ARRAYS_H
#define XPROBE_AGENT_PYTHON_VALUES_ARRAYS_H

#include "python/values/objects.h"

/* Says whether a type is numpy.ndarray, or the base in C of torch.Tensor. */
bool xp_is_array_base(const struct xp_type *type);
/* Reads `shape`, `ndim`, `dtype` or `device` of an instance of such a base. */
struct xp_found xp_array_attribute(PyObject *array, const struct xp_type *base, const char *name);
/* Returns len() of an array or a tensor whose class has not replaced `method`, its __len__. */
struct xp_found xp_array_length(PyObject *object, const PyObject *method);
/* Returns one of NumPy's scalars as an int, a float or a bool. For anything else it is NULL. */
PyObject *xp_array_scalar(PyObject *object);

#endif
