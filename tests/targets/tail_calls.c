#include "target.h"

PROBED long nap(long microseconds) {
    usleep(microseconds);
    return microseconds;
}

PROBED long leaf(long value) {
    return value + 7;
}

PROBED long direct(long value) {
    return value % 2 ? nap(2000) : leaf(value);
}

PROBED long indirect(long (*callee)(long), long value) {
    return callee(value + 1);
}

PROBED int imported(long value) {
    return usleep(value);
}

/* A table jump in a function with no frame looks just like an indirect tail call. */
PROBED long dispatch(long value) {
    static void *const cases[] = {&&first, &&second, &&third};
    void *volatile next = cases[value % 3];
    goto *next;
first:
    return value + 1;
second:
    return value * 5;
third:
    return value - 9;
}

__attribute__((cold, noipa)) void note(long value) {
    (void)value;
}

PROBED long with_cold_return(long value) {
    if (value % 10 == 0) {
        note(value);
        note(value);
        return -1;
    }
    return value * 2;
}

int main(void) {
    await_start();
    long sum = 0;
    for (long call = 0; call < 62; call++) {
        sum += direct(call) + indirect(leaf, call) + imported(0);
        sum += dispatch(call) + with_cold_return(call) + nap(0);
    }
    return done(sum);
}
