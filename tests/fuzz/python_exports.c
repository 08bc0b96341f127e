/* SPDX-License-Identifier: Apache-2.0 */
/* What makes xprobe take a binary for CPython. */
const unsigned long Py_Version = 0x030b07f0;

const char *Py_GetVersion(void) {
    return "cpython-311";
}
