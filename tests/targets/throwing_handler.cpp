/* Built with -fnon-call-exceptions. */
#include "target.h"
#include <signal.h>

PROBED long load(long *pointer) {
    return *pointer;
}

int main() {
    struct sigaction action = {};
    action.sa_handler = [](int number) { throw number; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    await_start();
    long caught = 0;
    for (long call = 0; call < 130; call++) {
        try {
            load(call % 10 ? &call : nullptr);
        } catch (int) {
            caught++;
        }
    }
    return done(caught);
}
