-- Did this function slow down between two builds? hosts-of-function.sql gives their ids.
-- Only calls that were timed from entry to exit count. A ratio is nan if a build has none.
WITH 'handle_request' AS wanted, 'OLD_BUILD_ID' AS old_build, 'NEW_BUILD_ID' AS new_build
SELECT
    sumIf(f.whole_calls, f.build_id = old_build) AS old_calls,
    sumIf(f.whole_calls, f.build_id = new_build) AS new_calls,
    sumIf(f.whole_ns, f.build_id = old_build) / old_calls AS old_mean_ns,
    sumIf(f.whole_ns, f.build_id = new_build) / new_calls AS new_mean_ns,
    maxIf(f.max_ns, f.build_id = old_build) AS old_max_ns,
    maxIf(f.max_ns, f.build_id = new_build) AS new_max_ns,
    new_mean_ns / old_mean_ns AS time_ratio,
    (sumIf(f.whole_instructions, f.build_id = new_build) / new_calls) /
        (sumIf(f.whole_instructions, f.build_id = old_build) / old_calls) AS instruction_ratio
FROM backtrail.sessions FINAL
ARRAY JOIN functions AS f
WHERE f.name = wanted AND time_source = 'counter'
SETTINGS max_block_size = 128, max_read_buffer_size = 65536;
