/* SPDX-License-Identifier: Apache-2.0 */
/* JSON values. Each function writes at `out` and returns the end of what it wrote. */
#ifndef XPROBE_JSON_H
#define XPROBE_JSON_H

#include <stddef.h>
#include <stdint.h>

enum { JSON_INTEGER_MAX = 20, JSON_BYTES_PER_CHAR_MAX = 6 };

char *json_unsigned(char *out, uint64_t value);
char *json_signed(char *out, int64_t value);

/* Stops at a NUL. A byte that is not UTF-8 becomes the text \xNN, as in xprobe.text.decode. */
char *json_string(char *out, const unsigned char *chars, size_t size);

#endif
