/* Sets its title as servers do: it moves its environment away, and writes over the old one.
 * The argument says what it leaves there, or what else it does. */
#include <string.h>

#include "target.h"

extern char **environ;

int main(int count, char **arguments) {
    char way[16], *area = arguments[0], *first = environ[0], *end = first, **moved;
    int variables = 0;
    snprintf(way, sizeof(way), "%s", arguments[count - 1]);
    for (; environ[variables]; variables++)
        end = environ[variables] + strlen(environ[variables]);
    moved = calloc(variables + 1, sizeof(*moved));
    for (int index = 0; index < variables; index++)
        moved[index] = strdup(environ[index]);
    if (strcmp(way, "unmoved"))
        environ = moved;
    if (!strcmp(way, "zeros") || !strcmp(way, "worker")) {
        memset(area, 0, end - area);
        strcpy(area, "title");
    } else if (!strcmp(way, "spaces")) {
        memset(area, ' ', end - area);
    } else {
        /* The title ends inside the first variable, and leaves the rest as it was. */
        memset(area, 'x', first + 5 - area);
        first[1] = '=', first[5] = 0;
    }
    if (!strcmp(way, "worker") && fork() == 0) {
        environ = moved + variables;
        return pause();
    }
    await_start();
    return done(0);
}
