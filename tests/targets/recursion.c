#include "target.h"

/* Deeper than the 64 levels to which the kernel nests uretprobes. */
PROBED long descend(long depth) {
    volatile long below = depth ? descend(depth - 1) : 0;
    return below + 1;
}

int main(void) {
    await_start();
    long sum = 0;
    for (int round = 0; round < 7; round++)
        sum += descend(176);
    return done(sum);
}
