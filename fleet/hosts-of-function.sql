-- Which hosts ran this function, and in which builds?
WITH 'handle_request' AS wanted
SELECT
    host,
    f.image AS image,
    f.build_id AS build_id,
    uniqExact(session) AS sessions,
    sum(f.calls) AS calls,
    max(time) AS last_seen
FROM backtrail.sessions FINAL
ARRAY JOIN functions AS f
WHERE f.name = wanted
GROUP BY host, image, build_id
ORDER BY host, image, build_id
SETTINGS max_block_size = 128, max_read_buffer_size = 65536;
