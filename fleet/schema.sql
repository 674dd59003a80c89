-- Run this on every server of the cluster `backtrail`, which <remote_servers> must define.
-- It may be run again. The manual, fleet.md, describes the columns.
CREATE DATABASE IF NOT EXISTS backtrail;

-- A row is a whole session, and of those with one key the highest version counts.
CREATE TABLE IF NOT EXISTS backtrail.sessions_local
(
    session String,
    version UInt64,
    summary_format UInt16,
    host String,
    boot_id String,
    id UInt64,
    time DateTime,
    source String,
    time_source String,
    sample_hz UInt32,
    instructions UInt64,
    rule String,
    reason String,
    signal String,
    later_triggers Nested(rule String, reason String),
    comm String,
    unit String,
    stack Array(String),
    stack_source String,
    gaps Nested(reason String, count UInt64),
    images Nested(path String, build_id String, state String),
    functions Nested(
        name String,
        image String,
        build_id String,
        calls UInt64,
        self_instructions UInt64,
        samples UInt64,
        whole_calls UInt64,
        whole_instructions UInt64,
        whole_ns UInt64,
        max_ns UInt64),
    functions_omitted UInt64
)
ENGINE = ReplacingMergeTree(version)
PARTITION BY toYYYYMM(time)
ORDER BY session
SETTINGS index_granularity = 128;

-- Sharded by the key, so that a repeat meets the first copy and FINAL drops one of them.
CREATE TABLE IF NOT EXISTS backtrail.sessions AS backtrail.sessions_local
ENGINE = Distributed(backtrail, backtrail, sessions_local, cityHash64(session));
