/* SPDX-License-Identifier: Apache-2.0 */
/* What the single file's libraries call that glibc 2.34 lacks. binary/backport.py lets them find it
 * here, and it is loaded only where glibc has none. */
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

/* How glibc's struct dl_find_object begins, on x86-64 and arm64. */
struct found_object {
    unsigned long long flags;
    uintptr_t start, end;
    void *link_map; /* the unwinder has no use for it */
    uintptr_t eh_frame_header;
};

struct search {
    uintptr_t address;
    struct found_object *found;
};

static int take_if_around(struct dl_phdr_info *image, size_t size, void *argument) {
    (void)size;
    const struct search *search = argument;
    struct found_object object = {.start = UINTPTR_MAX};
    int is_around = 0;
    for (int index = 0; index < image->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &image->dlpi_phdr[index];
        uintptr_t first = image->dlpi_addr + segment->p_vaddr, last = first + segment->p_memsz;
        if (segment->p_type == PT_GNU_EH_FRAME)
            object.eh_frame_header = first;
        if (segment->p_type != PT_LOAD)
            continue;
        is_around |= first <= search->address && search->address < last;
        object.start = first < object.start ? first : object.start;
        object.end = last > object.end ? last : object.end;
    }
    if (is_around)
        *search->found = object;
    return is_around;
}

/* libgcc asks this of each frame that an exception passes. */
int find_object(uintptr_t address, struct found_object *found) __asm__("_dl_find_object");

int find_object(uintptr_t address, struct found_object *found) {
    return dl_iterate_phdr(take_if_around, &(struct search){address, found}) ? 0 : -1;
}
