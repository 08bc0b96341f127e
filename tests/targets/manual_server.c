/* The native program of the manual's examples. With an argument, it runs until its input closes. */
#include <fcntl.h>
#include <poll.h>

#include "target.h"

PROBED void handle(int request, int journal) {
    if (write(journal, "", 1) == 1)
        fsync(journal);
    usleep(request % 10 ? 100 : 25000);
}

int main(int argc, char **argv) {
    (void)argv;
    int journal = open("/dev/null", O_WRONLY);
    struct pollfd input = {0, POLLIN, 0};
    say("ready");
    for (int request = 0; argc > 1 ? !poll(&input, 1, 5) : request < 37; request++)
        handle(request, journal);
    return done(0);
}
