-- Loads a trace's events into the table `chrome`, and gives each its kind, or null if its `ph` is
-- unknown. Flows, counters, samples, objects and memory dumps are not latencies, and are left out.
CREATE OR REPLACE TABLE chrome AS
WITH events AS (
    SELECT
        *,
        -- Other tools use the categories "kernel" and "runtime" for other things. Kineto's events are
        -- recognised by the correlation id or the stream in their arguments.
        CASE WHEN lower(cat) IN (
            'kernel', 'gpu_memcpy', 'memcpy', 'gpu_memset', 'memset', 'cuda_runtime', 'runtime',
            'cuda_driver', 'cuda_sync', 'gpu_user_annotation', 'cuda_profiler_range'
        ) AND xprobe IS NULL THEN json_extract_string(args, ['correlation', 'device', 'stream'])
        END AS gpu
    FROM read_json(
        $path, format = 'newline_delimited', records = true, columns = $columns,
        compression = 'uncompressed', maximum_object_size = $longest
    )
    WHERE coalesce(
        ph NOT IN ('s', 't', 'f', 'T', 'p', 'C', 'P', 'N', 'O', 'D', 'v', 'V', 'c', '(', ')', '='),
        name IS NOT NULL OR ts IS NOT NULL
    )
    -- An export draws its pairs and wake-ups from events that it also holds.
    AND coalesce(cat, '') NOT IN ('xprobe.pair', 'xprobe.wakeup')
),
kinded AS (
    SELECT
        *,
        CASE
            WHEN coalesce(ph, '') NOT IN ('X', 'B', 'E', 'b', 'e', 'S', 'F', 'i', 'I', 'R', 'n', 'M')
                THEN NULL
            WHEN xprobe IS NOT NULL THEN xprobe ->> 'kind'
            WHEN ph IN ('i', 'I', 'R', 'n') THEN 'mark'
            WHEN cat IN ('cuda_runtime', 'cuda_driver') THEN 'gpu_api'
            WHEN cat IN ('gpu_memcpy', 'gpu_memset') THEN cat[5:]
            WHEN cat IN ('cuda_sync', 'gpu_user_annotation', 'cuda_profiler_range')
                THEN 'kineto.' || cat
            WHEN cat = 'Trace' AND tid = 'PyTorch Profiler' THEN 'kineto.trace'
            WHEN coalesce(gpu[1], gpu[3]) IS NULL THEN 'span'
            WHEN lower(cat) = 'runtime' THEN 'gpu_api'
            ELSE lower(cat)
        END AS kind,
        gpu IS NOT NULL AND kind NOT IN ('span', 'mark', 'gpu_api') AS on_device
    FROM events
)
SELECT
    ph, cat, name, kind, on_device, args, xprobe,
    CASE
        WHEN kind != 'span' THEN NULL
        WHEN cat IN ('cpu_op', 'Operator') THEN 'op'
        WHEN cat = 'user_annotation' THEN 'range'
        WHEN cat = 'python_function' AND starts_with(name, 'nn.Module: ') THEN 'module'
    END AS torch_role,
    coalesce(pid, '0') AS pid_text,
    coalesce(tid, '0') AS tid_text,
    coalesce(id, id2) AS async_id,
    if(ts IS NULL AND ph != 'M' AND kind IS NOT NULL, error('ts is missing'), (ts * 1000)::BIGINT)
        AS ts_ns,
    (dur * 1000)::BIGINT AS duration_ns,
    nullif(try_cast(coalesce(gpu[1], xprobe ->> 'correlation_id') AS UBIGINT), 0) AS correlation_id,
    -- A GPU event's pid is its device, and its tid is its stream, perhaps as "stream 7".
    try_cast(if(on_device, coalesce(gpu[2], pid), xprobe ->> 'device') AS BIGINT) AS device,
    try_cast(
        if(on_device, coalesce(gpu[3], replace(tid, 'stream ', '')), xprobe ->> 'stream') AS UBIGINT
    ) AS stream,
    -- No GPU's clock starts at 0, and no span ends there. chrome_zeros.sql marks the other zeros.
    xprobe IS NULL AND (on_device AND ts = 0 OR ph = 'X' AND ts >= 0 AND ts + dur = 0) AS unmeasured
FROM kinded
