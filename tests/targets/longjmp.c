#include "target.h"
#include <setjmp.h>

static jmp_buf recovery;

PROBED long inner(long item) {
    if (item % 7 == 0)
        longjmp(recovery, 1);
    return item;
}

PROBED long middle(long item) {
    return inner(item) + 1;
}

/* A tail call, so its returns are those of `inner`, which main also calls from the same depth. */
PROBED long forward(long item) {
    return inner(item);
}

int main(void) {
    await_start();
    volatile long jumps = 0;
    for (volatile long item = 0; item < 700; item++) {
        if (setjmp(recovery))
            jumps++;
        else
            middle(item);
        if (!setjmp(recovery))
            forward(item);
        inner(1);
    }
    return done(jumps);
}
