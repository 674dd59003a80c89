#include "daemon/worker/gdb/core_file.h"

#include <errno.h>
#include <gelf.h>
#include <string.h>
#include <unistd.h>
#include <zstd.h>

#include "daemon/worker/formats/scratch.h"
#include "daemon/worker/symbols/elf_file.h"

/* In arm64's struct elf_prstatus. */
#define PRSTATUS_PID 32
#define PRSTATUS_REGISTERS 112
#define UNPACK_SIZE (128 * KIB)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Elf, elf_end)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

/* Most of a core is often zeros, which become holes. */
static bool write_sparsely(int fd, const uint8_t *bytes, size_t size)
{
	if (size && !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0)
		return lseek(fd, (off_t)size, SEEK_CUR) >= 0;
	return write_all(fd, bytes, size);
}

static bool unpack_core(int from, int to, GError **error)
{
	g_autoptr(ZSTD_DCtx) context = allocated(ZSTD_createDCtx());
	g_autofree uint8_t *packed = g_malloc(UNPACK_SIZE), *plain = g_malloc(UNPACK_SIZE);
	ssize_t size;

	while ((size = TEMP_FAILURE_RETRY(read(from, packed, UNPACK_SIZE))) > 0) {
		ZSTD_inBuffer in = { packed, (size_t)size, 0 };
		ZSTD_outBuffer out;

		do {
			size_t result;

			out = (ZSTD_outBuffer){ plain, UNPACK_SIZE, 0 };
			result = ZSTD_decompressStream(context, &out, &in);
			if (ZSTD_isError(result))
				return fail(error, "it is damaged: %s", ZSTD_getErrorName(result));
			if (!write_sparsely(to, plain, out.pos))
				return fail_errno(error, "cannot unpack it in %s", g_get_tmp_dir());
		} while (in.pos < in.size || out.pos == out.size);
	}
	return (size == 0 && ftruncate(to, lseek(to, 0, SEEK_CUR)) == 0) ||
	       fail_errno(error, "cannot unpack it");
}

static int open_unpacked(const char *path, GError **error)
{
	AUTO_FD int fd = -1, unpacked = -1;
	uint32_t magic = 0;

	errno = EINVAL;
	fd = open_regular(path);
	if (fd < 0) {
		set_error(error, 0, "%s",
			  errno == EINVAL ? "it is no regular file" : g_strerror(errno));
		return -1;
	}
	if (!read_at(fd, &magic, sizeof(magic), 0, NULL) || magic != ZSTD_MAGICNUMBER)
		return g_steal_fd(&fd);
	unpacked = scratch_open(error);
	return unpacked >= 0 && unpack_core(fd, unpacked, error) ? g_steal_fd(&unpacked) : -1;
}

/* A thread's other notes follow its status. */
static void take_note(struct core_file *core, const GElf_Nhdr *note, const uint8_t *bytes)
{
	struct core_thread thread = { 0 };

	if (note->n_type == NT_PRSTATUS &&
	    note->n_descsz >= PRSTATUS_REGISTERS + sizeof(thread.general)) {
		memcpy(&thread.tid, bytes + PRSTATUS_PID, sizeof(thread.tid));
		memcpy(thread.general, bytes + PRSTATUS_REGISTERS, sizeof(thread.general));
		g_array_append_val(core->threads, thread);
	} else if (note->n_type == NT_FPREGSET && note->n_descsz >= sizeof(thread.vectors) &&
		   core->threads->len) {
		struct core_thread *last =
			&g_array_index(core->threads, struct core_thread, core->threads->len - 1);

		memcpy(last->vectors, bytes, sizeof(last->vectors));
		last->has_vectors = true;
	} else if (note->n_type == NT_ARM_PAC_MASK &&
		   note->n_descsz >= sizeof(core->signature_masks)) {
		memcpy(core->signature_masks, bytes, sizeof(core->signature_masks));
		core->signs_pointers = true;
	}
}

static void read_notes(struct core_file *core, Elf *elf, const GElf_Phdr *segment)
{
	Elf_Data *data = elf_getdata_rawchunk(elf, (int64_t)segment->p_offset, segment->p_filesz,
					      ELF_T_NHDR);
	size_t name, description;
	GElf_Nhdr note;

	for (size_t at = 0; data && (at = gelf_getnote(data, at, &note, &name, &description));)
		take_note(core, &note, (const uint8_t *)data->d_buf + description);
}

static bool read_headers(struct core_file *core, GError **error)
{
	g_autoptr(Elf) elf = NULL;
	GElf_Ehdr header;
	GElf_Phdr segment;

	elf_version(EV_CURRENT);
	elf = elf_begin(core->fd, ELF_C_READ, NULL);
	if (!elf || !gelf_getehdr(elf, &header) || header.e_type != ET_CORE)
		return fail(error, "it is no ELF core, plain or in zstd; `coredumpctl dump` unpacks"
				   " other kinds for --core");
	if (header.e_machine != EM_AARCH64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
		return fail(error, "it is not of an AArch64 process");
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type == PT_NOTE)
			read_notes(core, elf, &segment);
		else if (segment.p_type == PT_LOAD)
			g_array_append_val(core->loads, segment);
	}
	return core->threads->len || fail(error, "it holds no thread, so it may be cut short");
}

struct core_file *core_file_open(const char *path, GError **error)
{
	AUTO(core_file) struct core_file *core = g_new0(struct core_file, 1);

	core->threads = g_array_new(false, false, sizeof(struct core_thread));
	core->loads = g_array_new(false, false, sizeof(GElf_Phdr));
	core->fd = open_unpacked(path, error);
	return core->fd >= 0 && read_headers(core, error) ? g_steal_pointer(&core) : NULL;
}

void core_file_free(struct core_file *core)
{
	if (!core)
		return;
	close_fd(&core->fd);
	g_array_unref(core->threads);
	g_array_unref(core->loads);
	g_free(core);
}

size_t core_file_read(const struct core_file *core, uint64_t address, uint8_t *bytes, size_t size)
{
	for (unsigned i = 0; i < core->loads->len; i++) {
		const GElf_Phdr *load = &g_array_index(core->loads, GElf_Phdr, i);
		const uint64_t skipped = address - load->p_vaddr;
		ssize_t got;

		if (skipped >= load->p_filesz)
			continue;
		got = pread(core->fd, bytes, MIN(size, load->p_filesz - skipped),
			    (off_t)(load->p_offset + skipped));
		return (size_t)MAX(got, 0);
	}
	return 0;
}
