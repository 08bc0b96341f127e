/* Defines structs that jobs.c only declares. */
struct queue {
    long capacity;
    int depth;
};
struct clash {
    int count;
} first_clash;

struct queue *the_queue(void) {
    static struct queue queue = {64, 17};
    return &queue;
}
