/* SPDX-License-Identifier: Apache-2.0 */
/* A target that writes over its ring while xprobe reads it. */
#include <stddef.h>

/* Swaps each of these bytes with its other value, back and forth, until told to stop. */
void scribble(volatile char *ring, const size_t *places, char *others, size_t count,
              volatile int *stop) {
    while (!*stop) {
        for (size_t index = 0; index < count; index++) {
            char old = ring[places[index]];
            ring[places[index]] = others[index];
            others[index] = old;
        }
    }
}
