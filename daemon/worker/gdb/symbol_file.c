#include "daemon/worker/gdb/symbol_file.h"

#include <elf.h>
#include <string.h>

enum { TEXT = 1, SYMTAB, STRTAB, N_SECTIONS };

struct symbol_file_headers {
	Elf64_Ehdr file;
	Elf64_Phdr segment;
	Elf64_Shdr sections[N_SECTIONS];
};

static Elf64_Word add_string(GString *strings, const char *text)
{
	g_autofree char *safe = text_escape(text);
	const size_t offset = strings->len;

	g_string_append_len(strings, safe, (gssize)strlen(safe) + 1);
	return (Elf64_Word)offset;
}

static Elf64_Ehdr file_header(uint64_t entry)
{
	return (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			     EV_CURRENT },
		.e_type = ET_EXEC,
		.e_machine = EM_AARCH64,
		.e_version = EV_CURRENT,
		.e_entry = entry,
		.e_phoff = offsetof(struct symbol_file_headers, segment),
		.e_shoff = offsetof(struct symbol_file_headers, sections),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_phentsize = sizeof(Elf64_Phdr),
		.e_phnum = 1,
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = N_SECTIONS,
		.e_shstrndx = STRTAB,
	};
}

bool symbol_file_write(const char *path, struct symbol_text text, const GArray *functions,
		       GError **error)
{
	g_autoptr(GString) strings = g_string_new_len("", 1), file = g_string_new(NULL);
	g_autofree Elf64_Sym *symbols = g_new0(Elf64_Sym, functions->len + 1);
	const size_t symbols_size = (functions->len + 1) * sizeof(*symbols);
	struct symbol_file_headers headers = {
		file_header(text.entry),
		{ PT_LOAD, PF_R | PF_X, .p_vaddr = text.address, .p_paddr = text.address,
		  .p_memsz = text.size },
		{
			[TEXT] = { .sh_type = SHT_NOBITS,
				   .sh_flags = SHF_ALLOC | SHF_EXECINSTR,
				   .sh_addr = text.address,
				   .sh_size = text.size },
			[SYMTAB] = { .sh_type = SHT_SYMTAB,
				     .sh_offset = sizeof(headers),
				     .sh_size = symbols_size,
				     .sh_link = STRTAB,
				     .sh_info = 1,
				     .sh_entsize = sizeof(*symbols) },
			[STRTAB] = { .sh_type = SHT_STRTAB,
				     .sh_offset = sizeof(headers) + symbols_size },
		},
	};

	headers.sections[TEXT].sh_name = add_string(strings, ".text");
	headers.sections[SYMTAB].sh_name = add_string(strings, ".symtab");
	headers.sections[STRTAB].sh_name = add_string(strings, ".strtab");
	for (unsigned i = 0; i < functions->len; i++) {
		const struct named_code *code = &g_array_index(functions, struct named_code, i);

		symbols[i + 1] = (Elf64_Sym){ add_string(strings, code->name),
					      ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), .st_shndx = TEXT,
					      .st_value = code->address, .st_size = code->size };
	}
	headers.sections[STRTAB].sh_size = strings->len;
	g_string_append_len(file, (const char *)&headers, sizeof(headers));
	g_string_append_len(file, (const char *)symbols, (gssize)symbols_size);
	g_string_append_len(file, strings->str, (gssize)strings->len);
	return g_file_set_contents_full(path, file->str, (gssize)file->len,
					G_FILE_SET_CONTENTS_NONE, 0600, error);
}
