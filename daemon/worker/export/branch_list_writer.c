/* protobuf-c packs only whole messages from memory. But a message's fields may simply follow one
 * another, so only the headers of the two outer levels are written here, once their sizes are
 * known.
 */
#include "daemon/worker/export/branch_list_writer.h"

#include "daemon/worker/formats/branch_list.h"

#define FIELD_BINARIES 2
#define FIELD_ADDRESSES 3
#define WITH_LENGTH 2

struct sink {
	ProtobufCBuffer buffer;
	FILE *out; /* NULL to measure only */
	uint64_t size;
};

static void append(ProtobufCBuffer *buffer, size_t size, const uint8_t *bytes)
{
	struct sink *sink = (struct sink *)buffer;

	sink->size += size;
	if (sink->out)
		fwrite_unlocked(bytes, 1, size, sink->out);
}

static void put_header(struct sink *sink, unsigned field, uint64_t size)
{
	uint8_t bytes[11] = { (uint8_t)(field << 3 | WITH_LENGTH) };
	size_t used = 1;

	for (; size >= 0x80; size >>= 7)
		bytes[used++] = (uint8_t)(size | 0x80);
	bytes[used++] = (uint8_t)size;
	append(&sink->buffer, used, bytes);
}

static bool put_address(struct sink *sink, sqlite3_stmt *paths, uint64_t address, GError **error)
{
	BranchAddress head = BRANCH_ADDRESS__INIT, one = BRANCH_ADDRESS__INIT;
	BranchAtoms path = BRANCH_ATOMS__INIT, *only = &path;

	head.address = address;
	branch_address__pack_to_buffer(&head, &sink->buffer);
	one.n_paths = 1;
	one.paths = &only;
	sqlite3_bind_int64(paths, 2, (int64_t)address);
	while (sql_next(paths)) {
		path.atoms.data = (uint8_t *)sqlite3_column_blob(paths, 0);
		path.atoms.len = (size_t)sqlite3_column_bytes(paths, 0);
		path.length = (uint32_t)sql_int64(paths, 1, 0);
		path.count = (uint64_t)sql_int64(paths, 2, 0);
		branch_address__pack_to_buffer(&one, &sink->buffer);
	}
	return sql_done(paths, error);
}

static bool put_binary(struct sink *sink, sqlite3 *db, int64_t id, const BranchBinary *head,
		       GError **error)
{
	g_autoptr(sqlite3_stmt) addresses = sql_query(
		db, error, "SELECT DISTINCT address FROM entries WHERE binary = ? ORDER BY address",
		"l", id);
	g_autoptr(sqlite3_stmt) paths = NULL;

	if (addresses)
		paths = sql_query(
			db, error,
			"SELECT atoms, length, count FROM entries WHERE binary = ? AND address = ?",
			"l", id);
	branch_binary__pack_to_buffer(head, &sink->buffer);
	while (paths && sql_next(addresses)) {
		uint64_t address = (uint64_t)sql_int64(addresses, 0, 0);
		struct sink measure = { .buffer.append = append };

		if (!put_address(&measure, paths, address, error))
			return false;
		put_header(sink, FIELD_ADDRESSES, measure.size);
		if (!sink->out)
			sink->size += measure.size;
		else if (!put_address(sink, paths, address, error))
			return false;
	}
	return paths && sql_done(addresses, error);
}

static bool write_binary(struct sink *sink, sqlite3 *db, sqlite3_stmt *row, GError **error)
{
	struct sink measure = { .buffer.append = append };
	BranchKernel kernel = BRANCH_KERNEL__INIT;
	BranchBinary head = BRANCH_BINARY__INIT;
	int64_t id = sql_int64(row, 0, 0);

	head.path = (char *)sql_text(row, 1, "");
	head.build_id = (char *)sql_text(row, 2, "");
	head.kind = (BranchBinary__Kind)sql_int(row, 3, 0);
	kernel.start = (uint64_t)sql_int64(row, 4, 0);
	head.kernel = head.kind == BRANCH_BINARY__KIND__KERNEL ? &kernel : NULL;
	if (!put_binary(&measure, db, id, &head, error))
		return false;
	put_header(sink, FIELD_BINARIES, measure.size);
	return put_binary(sink, db, id, &head, error);
}

bool branch_list_write(sqlite3 *db, FILE *out, GError **error)
{
	g_autoptr(sqlite3_stmt) binaries =
		sql_query(db, error,
			  "SELECT id, path, build_id, kind, start FROM binaries"
			  " WHERE EXISTS (SELECT 1 FROM entries WHERE binary = id) ORDER BY path",
			  "");
	struct sink sink = { .buffer.append = append, .out = out };

	fputs(BRANCH_LIST_BARE_START, out);
	while (binaries && sql_next(binaries))
		if (!write_binary(&sink, db, binaries, error))
			return false;
	return binaries && sql_done(binaries, error);
}
