/* A library with symbol versions, an IFUNC and a constructor. See plugin.map. */
#include "target.h"

PROBED long plugin_work(long value) {
    return value + 11;
}

__attribute__((constructor)) static void initialise(void) {
    for (int call = 0; call < 3; call++)
        plugin_work(call);
}

PROBED long scale_old(long value) {
    return value * 2;
}

PROBED long scale_new(long value) {
    return value * 3;
}

__asm__(".symver scale_old, scale@V1; .symver scale_new, scale@@V2");

static PROBED long sum_portable(long value) {
    return value + 100;
}

static PROBED long sum_fast(long value) {
    return value + 200;
}

static volatile int has_fast = 1;

static long (*choose_sum(void))(long) {
    return has_fast ? sum_fast : sum_portable;
}

long sum(long value) __attribute__((ifunc("choose_sum")));
