/* Feeds lines that are damaged at random to the aggregator and the filter, under the sanitizers.
 * Each line has a block of memory of exactly its size, so that no read beyond it goes unnoticed. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "instances/aggregator.h"
#include "instances/where_filter.h"

#define PICK(array) array[(size_t)rand() % (sizeof(array) / sizeof(*array))]
#define KEY(text, bits, ...) {text, 0, sizeof(text) - 1, bits, __VA_ARGS__}

static const struct xp_path_step steps[] = {
    {NULL, 0, 0, 0, 1, 4},
    KEY("name", 1 << XP_FIELD_NAME, 0, 0),
    KEY("probe_hits", 1 << XP_FIELD_PROBE_HITS | 1 << XP_FIELD_PROBE_NS, 0, 0),
    KEY("device", 1 << XP_FIELD_DEVICE, 0, 0),
    KEY("attrs", 0, 5, 3),
    KEY("a", 1 << 0, 0, 0),
    KEY("ret", 1 << 1 | 1 << XP_FIELD_RET | 1 << XP_FIELD_TAIL_CALL, 0, 0),
    KEY("b", 1 << 2, 8, 3),
    {NULL, 0, 0, 1 << 3, 0, 0},
    {NULL, -1, 0, 1 << 7, 8, 1},
    KEY("", 1 << 4, 0, 0),
};
static const struct xp_line_condition conditions[] = {
    {-1, 5, "key", 3, 0, 3, true, {1, 0, 1}, {1, 0, 1}, true},
    {.field = 7, .phases = 1 << XP_PHASE_END, .for_null = true},
};
static const char *const values[] = {
    "1",
    "2",
    "-1",
    "18446744073709551615",
    "-999999999999999999999999999999",
    "null",
    "true",
    "1e9",
    "\"key\"",
    "\"\"",
    "\"\xe2\x80\xa6\"",
    "\"\\ud83d\\ude00\\u00e9\\n\\\"\\\\\"",
    "[]",
    "[1,2,1,null,\"key\"]",
    "[[1],[[2]]]",
    "{\"\":1,\"\\u0062\":[2]}",
};
static const char signs[] = "\"\\{}[],: \nu-0d8n\0\xff";
static const int64_t extremes[] = {INT64_MIN, INT64_MAX, 0, -1};
static unsigned long instances;

/* Reads every byte, as Python would. */
static unsigned sum(const char *text, size_t size) {
    unsigned total = 0;
    while (size--)
        total += (unsigned char)*text++;
    return total;
}

static int ask(__u32 number, const char *value, __u32 size) {
    return (number + sum(value, size)) % 5 != 0;
}

static void on_new_event(const char *line, __u32 size, struct xp_role *role) {
    *role = (struct xp_role){sum(line, size) % 7, rand(),          rand(),     rand(),
                             rand() % 4 == 0,     rand() & rand(), rand() % 2, rand() % 2};
}

static void on_row(const char *key, __u32 size, const struct xp_row *row) {
    __u64 in_buckets = 0;
    for (int bucket = 0; bucket < XP_TOTAL_BUCKETS; bucket++)
        in_buckets += row->buckets[bucket];
    assert(in_buckets == row->count && sum(key, size));
    for (__u32 at = 0; at < row->slow_count; at++)
        assert(sum(row->slowest[at].text, row->slowest[at].text_size));
    instances += row->count;
}

static char *make_line(__u32 *size) {
    char line[1024];
    int length = sprintf(line,
                         "{\"tid\":1,\"name\":%s,\"probe_hits\":%s,\"device\":%s,\"attrs\":{"
                         "\"ret\":%s,\"b\":%s,\"a\":%s}}\n",
                         values[rand() % 2], PICK(values), values[rand() % 2], PICK(values),
                         PICK(values), PICK(values));
    for (int faults = rand() % 2 * (rand() % 6); faults; faults--)
        line[rand() % length] = PICK(signs);
    *size = (__u32)(rand() % 4 ? length : rand() % length);
    return memcpy(malloc(*size), line, *size);
}

static void run(void) {
    struct xp_aggregation aggregation = {
        .reading = {steps, conditions, rand() % 3, ask},
        .grouping = {rand() % 3, rand() % 50, rand() % (XP_MOST_SLOWEST + 1),
                     rand() & rand() & 0x3ff, rand() % 2, rand() % 2, rand() % 2},
        .keying = {rand() % 40000, rand() % 9000, rand() % 9, rand() % 3, rand() % 3, rand() % 2,
                   rand() % 2},
        .most_open_span_bytes = rand() % 20000,
        .on_new_event = on_new_event,
    };
    struct xp_aggregator *aggregator = xp_aggregator_create(&aggregation);
    struct xp_where_filter *filter = xp_where_create(&aggregation.reading, rand() % 20000);
    struct xp_passed passed;
    struct xp_aggregate_counts counts;
    bool has_intervals = rand() % 2;
    if (has_intervals)
        xp_aggregator_split(aggregator, 10, 100);
    for (int now = 0; now < 2000; now++) {
        struct xp_index_entry entry = {
            .ts_ns = rand() % 99 ? now + rand() % 50 : PICK(extremes),
            .span_id = rand() % 20,
            .pid = rand() % 9 ? 1 : PICK(extremes),
            .tid = rand() % 2,
            .phase = rand() % 3,
            .flags = rand() & rand() & rand(),
        };
        char *line = make_line(&entry.size);
        xp_aggregator_note_time(aggregator, now + 40);
        assert(xp_aggregator_add(aggregator, line, &entry, 1));
        assert(xp_where_apply(filter, line, &entry, 1, rand() % 999 == 0, &passed));
        size_t events = passed.index_size / sizeof(entry), bytes = 0;
        for (size_t at = 0; at < events; at++)
            bytes += ((const struct xp_index_entry *)passed.index)[at].size;
        assert(bytes == passed.lines_size);
        free(line);
        if (rand() % 20 == 0)
            assert(xp_aggregator_advance(aggregator, now - 20));
        if (rand() % 500 == 0)
            assert(xp_aggregator_note_loss(aggregator, now - 30, now));
        if (has_intervals && rand() % 100 == 0)
            assert(xp_aggregator_take(aggregator, now / 100, on_row, &counts));
    }
    /* A recording that fails never finishes, and must free everything too. */
    if (rand() % 4) {
        assert(xp_aggregator_end(aggregator));
        assert(xp_aggregator_take(aggregator, UINT64_MAX, on_row, &counts));
    }
    xp_aggregator_destroy(aggregator);
    xp_where_destroy(filter);
}

int main(int count, char **arguments) {
    assert(count == 2);
    for (int seed = 1; seed <= atoi(arguments[1]); seed++) {
        srand(seed);
        run();
    }
    printf("%lu\n", instances);
    return 0;
}
