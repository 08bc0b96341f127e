/* Puts an anonymous copy of one page of code in its place, as huge-page remappers do. */
#define _GNU_SOURCE
#include "target.h"
#include <string.h>
#include <sys/mman.h>

PROBED __attribute__((aligned(65536), section("movable"))) long moved(long value) {
    return value + 1;
}

int main(void) {
    size_t page = getpagesize();
    void *copy = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, moved, page);
    mprotect(copy, page, PROT_READ | PROT_EXEC);
    mremap(copy, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, moved);
    await_start();
    return done(moved(1));
}
