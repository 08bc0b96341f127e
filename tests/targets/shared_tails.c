/* Many handlers that end in one function, and a chain of tail calls. */
#include <sys/sdt.h>
#include <sys/syscall.h>

#include "target.h"

static volatile long sum;

PROBED void leaf(void) {
    sum++;
}

PROBED void reply(void) {
    leaf();
    sum++;
}

/* Each has a `reply` that returns to it, and one that returns for it. */
#define HANDLER(name)                                                                              \
    PROBED void handle_##name(void) {                                                              \
        reply();                                                                                   \
        reply();                                                                                   \
    }
#define FOUR(name) HANDLER(name##a) HANDLER(name##b) HANDLER(name##c) HANDLER(name##d)
#define SIXTEEN FOUR(a) FOUR(b) FOUR(c) FOUR(d)
SIXTEEN;

#define LINK(name, next)                                                                           \
    PROBED void link_##name(void) {                                                                \
        sum++;                                                                                     \
        next();                                                                                    \
    }
LINK(c, reply);
LINK(b, link_c);
LINK(a, link_b);

/* It has no tail call, so the probes on `reply` are all others'. */
PROBED void bystander(void) {
    reply();
    DTRACE_PROBE(shared_tails, step);
    syscall(SYS_getppid);
    sum++;
}

int main(void) {
    await_start();
    for (int round = 0; round < 37; round++) {
        handle_aa();
        handle_dd();
        link_a();
        link_c();
        bystander();
        reply();
    }
    return done(sum);
}
