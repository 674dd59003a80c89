#include "daemon/images/kcore.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define KCORE "/proc/kcore"

struct kcore {
	int fd;
	Elf64_Phdr *segments;
	size_t n_segments;
};

static bool read_at(int fd, void *to, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = pread(fd, (char *)to + done, size - done, (off_t)(offset + done));

		if (n == 0)
			errno = ENODATA;
		if (n <= 0)
			return false;
		done += (size_t)n;
	}
	return true;
}

static bool read_segments(struct kcore *kcore, GError **error)
{
	Elf64_Ehdr header;

	if (kcore->fd < 0 && errno == ENOENT)
		return fail(error, "this kernel has no " KCORE);
	if (kcore->fd < 0)
		return fail_errno(
			error, "cannot open " KCORE
			       ", which needs CAP_SYS_RAWIO and a kernel that is not locked down");
	if (!read_at(kcore->fd, &header, sizeof(header), 0) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return fail(error, KCORE " is masked");
	kcore->n_segments = header.e_phnum;
	kcore->segments = g_new(Elf64_Phdr, kcore->n_segments);
	return read_at(kcore->fd, kcore->segments, kcore->n_segments * sizeof(Elf64_Phdr),
		       header.e_phoff) ||
	       fail_errno(error, "cannot read " KCORE);
}

struct kcore *kcore_open(GError **error)
{
	AUTO(kcore) struct kcore *kcore = g_new0(struct kcore, 1);

	kcore->fd = open(KCORE, O_RDONLY | O_CLOEXEC);
	return read_segments(kcore, error) ? g_steal_pointer(&kcore) : NULL;
}

void kcore_free(struct kcore *kcore)
{
	if (!kcore)
		return;
	close_fd(&kcore->fd);
	g_free(kcore->segments);
	g_free(kcore);
}

GBytes *kcore_read(const struct kcore *kcore, uint64_t address, size_t size, GError **error)
{
	for (size_t i = 0; i < kcore->n_segments; i++) {
		const Elf64_Phdr *segment = &kcore->segments[i];
		uint64_t offset = address - segment->p_vaddr;
		g_autofree void *bytes = NULL;

		if (segment->p_type != PT_LOAD || offset >= segment->p_filesz ||
		    size > segment->p_filesz - offset)
			continue;
		bytes = g_malloc(size);
		if (read_at(kcore->fd, bytes, size, segment->p_offset + offset))
			return g_bytes_new_take(g_steal_pointer(&bytes), size);
		set_error_errno(error, "cannot read " KCORE);
		return NULL;
	}
	set_error(error, 0, KCORE " does not hold the address 0x%" PRIx64, address);
	return NULL;
}
