/* SPDX-License-Identifier: Apache-2.0 */
/* Writes JSON values. Each function writes at `out` and returns the end of what it wrote. */
#ifndef XPROBE_JSON_H
#define XPROBE_JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PUT(out, literal) ((char *)memcpy(out, literal, sizeof(literal) - 1) + sizeof(literal) - 1)

/* These are the most bytes that a value, or one byte of a string, can take. */
enum { JSON_INTEGER_MAX = 20, JSON_REAL_MAX = 32, JSON_BYTES_PER_CHAR_MAX = 6 };
/* A string's quotes, and the mark of a cut, take this many. */
enum { JSON_CUT_MAX = sizeof("\"…\"") };

char *json_unsigned(char *out, uint64_t value);
char *json_signed(char *out, int64_t value);
/* Writes the fewest digits that read back as the same number. The values that JSON lacks become the
 * strings "nan", "inf" and "-inf". */
char *json_real(char *out, double value, bool is_single);

/* Writes a string, up to its first NUL. A byte that is not UTF-8 becomes the text \xNN, as in
 * xprobe.text.decode. Each byte is written as it was checked, even if the target changes it
 * meanwhile. */
char *json_string(char *out, const volatile unsigned char *chars, size_t size);
/* Writes a string like json_string, but with any NULs in it. If it is only the start of a longer
 * one, it ends with "…", in place of a character that the cut has split. */
char *json_bytes(char *out, const unsigned char *chars, size_t size, bool is_cut);

#endif
