-- Which crashes share a stack? The innermost frames are compared, since how many of the outer ones
-- a trace knows differs from crash to crash. Crashes whose stack is not known have an empty one.
WITH 4 AS frames
SELECT
    arraySlice(stack, 1, frames * (stack_source = 'trigger')) AS innermost,
    signal,
    count() AS crashes,
    uniqExact(host) AS hosts,
    min(time) AS first_seen,
    max(time) AS last_seen,
    argMax(concat(host, ' ', toString(id)), time) AS latest_session
FROM backtrail.sessions FINAL
WHERE signal IN ('SIGSEGV', 'SIGBUS', 'SIGILL', 'SIGFPE', 'SIGABRT', 'SIGTRAP', 'SIGSYS')
GROUP BY innermost, signal
ORDER BY crashes DESC, innermost, signal
SETTINGS max_block_size = 128, max_read_buffer_size = 65536;
