/* Gives a name of jobs_queue.c to another struct, as C allows. */
struct clash {
    long stamp;
    int count;
} second_clash;
