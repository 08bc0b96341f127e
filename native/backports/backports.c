/* SPDX-License-Identifier: Apache-2.0 */
/* Supplies the functions that the single-file xprobe's libraries call and that glibc 2.34 lacks.
 * binary/backport.py lets the libraries find them here. This library is loaded only where the
 * host's glibc is too old to have them. */
#include <errno.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/random.h>

uint32_t arc4random(void) {
    uint32_t value;
    while (getrandom(&value, sizeof(value), 0) != sizeof(value))
        if (errno != EINTR)
            abort();
    return value;
}

/* These are the first fields of glibc's struct dl_find_object, on x86-64 and arm64. */
struct found_object {
    unsigned long long flags;
    uintptr_t start, end;
    void *link_map; /* This stays NULL, because the unwinder does not use it. */
    uintptr_t eh_frame_header;
};

struct search {
    uintptr_t address;
    struct found_object *found;
};

/* Describes the image in `found`, and ends the iteration, if the image holds the address. */
static int check_image(struct dl_phdr_info *image, size_t size, void *argument) {
    (void)size;
    const struct search *search = argument;
    struct found_object object = {.start = UINTPTR_MAX};
    int holds_address = 0;
    for (int index = 0; index < image->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[index];
        uintptr_t first = image->dlpi_addr + segment->p_vaddr, last = first + segment->p_memsz;
        if (segment->p_type == PT_GNU_EH_FRAME)
            object.eh_frame_header = first;
        if (segment->p_type != PT_LOAD)
            continue;
        if (first <= search->address && search->address < last)
            holds_address = 1;
        object.start = first < object.start ? first : object.start;
        object.end = last > object.end ? last : object.end;
    }
    if (holds_address)
        *search->found = object;
    return holds_address;
}

/* Finds the image that holds an address. libgcc calls it for each frame that an exception
 * unwinds. */
int find_object(uintptr_t address, struct found_object *found) __asm__("_dl_find_object");

int find_object(uintptr_t address, struct found_object *found) {
    return dl_iterate_phdr(check_image, &(struct search){address, found}) ? 0 : -1;
}
