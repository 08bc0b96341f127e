/* Calls without pause until its input closes. */
#include "target.h"
#include <poll.h>

PROBED long leaf(long value) {
    return value * 3 + 1;
}

PROBED long outer(long value) {
    return leaf(value) + 1;
}

int main(void) {
    say("ready");
    long wrong = 0;
    for (struct pollfd input = {0, POLLIN, 0}; poll(&input, 1, 1) == 0;) {
        for (long call = 0; call < 20; call++)
            wrong += outer(call) != call * 3 + 2;
    }
    return done(wrong);
}
