#define _SDT_HAS_SEMAPHORES 1
#include "target.h"
#include <sys/sdt.h>

#define SEMAPHORE __attribute__((used, section(".probes"))) volatile unsigned short

SEMAPHORE shop_begin_semaphore;
SEMAPHORE shop_end_semaphore;
long global = -77;

int main(void) {
    await_start();
    long fired = 0;
    for (int item = 0; item < 419; item++) {
        volatile short on_stack = -item;
        if (shop_begin_semaphore) {
            fired++;
            STAP_PROBE6(shop, begin, item, on_stack, 42, global, (unsigned char)200, ~0ul);
        }
        STAP_PROBE(shop, end);
    }
    say("fired");
    await_line();
    return done(fired + 1000 * shop_begin_semaphore);
}
