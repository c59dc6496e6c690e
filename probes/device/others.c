/* CUPTI serves one profiler, and gives all buffers to the last that asked. Were the job's own
 * torch.profiler to start while we collect, its first records would land in our buffer and be lost
 * to it. So its imports of the functions that begin profiling are pointed here, and we leave first. */
#define _GNU_SOURCE
#include "others.h"

#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef int (*function)(void *, void *, void *, void *); /* none of them takes more */

static const char *const WATCHED[] = {"cuptiSubscribe", "cuptiActivityRegister"}; /* prefixes */
static void (*step_aside)(void);
static function originals[16];
static size_t redirected;

#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE(n)                                                  \
	static int detour_##n(void *a, void *b, void *c, void *d) \
	{                                                          \
		step_aside();                                      \
		return originals[n](a, b, c, d);                   \
	}
#define LIST(n) detour_##n,
EACH(DEFINE)
static const function DETOURS[] = {EACH(LIST)};

static const ElfW(Phdr) *segment(const struct dl_phdr_info *library, uint32_t type)
{
	for (int i = 0; i < library->dlpi_phnum; i++)
		if (library->dlpi_phdr[i].p_type == type)
			return &library->dlpi_phdr[i];
	return 0;
}

static uintptr_t number(const ElfW(Dyn) *entry, int64_t tag)
{
	for (; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

/* The loader has added the library's base to these, unless their section is read-only. */
static const void *table(const struct dl_phdr_info *library, const ElfW(Dyn) *dynamic, int64_t tag)
{
	uintptr_t value = number(dynamic, tag);

	return (void *)(value && value < library->dlpi_addr ? value + library->dlpi_addr : value);
}

static void redirect(const struct dl_phdr_info *library, function *slot)
{
	const ElfW(Phdr) *relro = segment(library, PT_GNU_RELRO);
	uintptr_t size = sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
	uintptr_t start = relro ? library->dlpi_addr + relro->p_vaddr : 0;
	int is_read_only = relro && page >= (start & -size) && page < ((start + relro->p_memsz) & -size);

	if (!*slot || redirected == sizeof(DETOURS) / sizeof(*DETOURS) ||
	    mprotect((void *)page, size, PROT_READ | PROT_WRITE))
		return;
	originals[redirected] = *slot;
	__atomic_store_n(slot, DETOURS[redirected++], __ATOMIC_RELEASE);
	if (is_read_only)
		mprotect((void *)page, size, PROT_READ);
}

static void redirect_among(const struct dl_phdr_info *library, const ElfW(Dyn) *dynamic, int64_t tag,
			   int64_t size_tag)
{
	const ElfW(Rela) *relocations = table(library, dynamic, tag);
	const ElfW(Sym) *symbols = table(library, dynamic, DT_SYMTAB);
	const char *strings = table(library, dynamic, DT_STRTAB);
	size_t count = relocations && symbols ? number(dynamic, size_tag) / sizeof(*relocations) : 0;

	for (const ElfW(Rela) *each = relocations; count--; each++) {
		uint32_t type = ELF64_R_TYPE(each->r_info);

		if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT)
			continue;
		const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(each->r_info)];

		for (size_t i = 0; i < sizeof(WATCHED) / sizeof(*WATCHED); i++)
			if (symbol->st_shndx == SHN_UNDEF &&
			    !strncmp(strings + symbol->st_name, WATCHED[i], strlen(WATCHED[i])))
				redirect(library, (function *)(library->dlpi_addr + each->r_offset));
	}
}

static int watch_library(struct dl_phdr_info *library, size_t size, void *unused)
{
	const ElfW(Phdr) *header = segment(library, PT_DYNAMIC);

	if (!header)
		return 0;
	const ElfW(Dyn) *dynamic = (void *)(library->dlpi_addr + header->p_vaddr);
	const char *strings = table(library, dynamic, DT_STRTAB);

	for (const ElfW(Dyn) *entry = dynamic; strings && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == DT_NEEDED && !strncmp(strings + entry->d_un.d_val, "libcupti", 8)) {
			redirect_among(library, dynamic, DT_JMPREL, DT_PLTRELSZ);
			redirect_among(library, dynamic, DT_RELA, DT_RELASZ);
			break;
		}
	}
	return 0;
}

void watch_other_profilers(void (*before)(void))
{
	step_aside = before;
	dl_iterate_phdr(watch_library, 0);
}
