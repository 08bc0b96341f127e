#include "target.h"

PROBED long leaf(long value) {
    return value * 3 + 1;
}

PROBED long outer(long value) {
    return leaf(value) + 1;
}

PROBED long never_called(long value) {
    return value - 1;
}

int main(void) {
    await_start();
    long sum = 0;
    for (long call = 0; call < 1237; call++)
        sum += outer(call);
    return done(sum);
}
