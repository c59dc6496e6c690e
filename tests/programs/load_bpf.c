/* The init of a guest: makes the maps and loads the programs in /job, and prints the verifier's counts. */
#include <errno.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_MAP_FD 100

static char verdict[1 << 16], types[1 << 12];
static struct bpf_func_info functions[256];
static struct bpf_insn code[1 << 17];

int main(void)
{
	FILE *job = fopen("/job", "r");
	unsigned maps, failures = 0;
	struct {
		char name[32];
		unsigned kind, length, types_size, functions;
	} program;

	fread(&maps, sizeof(maps), 1, job);
	for (unsigned i = 0; i < maps; i++) {
		union bpf_attr map = {};

		fread(&map, sizeof(unsigned), 5, job);
		if (dup2(syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map)), FIRST_MAP_FD + i) < 0)
			printf("map %u was refused\n", i), failures++;
	}
	while (fread(&program, sizeof(program), 1, job) == 1) {
		fread(code, sizeof(*code), program.length, job);
		fread(types, 1, program.types_size, job);
		fread(functions, sizeof(*functions), program.functions, job);
		union bpf_attr btf = {.btf = (unsigned long)types, .btf_size = program.types_size};
		union bpf_attr load = {
			.prog_type = program.kind,
			.insn_cnt = program.length,
			.insns = (unsigned long)code,
			.license = (unsigned long)"GPL",
			.log_level = 4, /* statistics and errors */
			.log_size = sizeof(verdict),
			.log_buf = (unsigned long)verdict,
			.prog_btf_fd = syscall(SYS_bpf, BPF_BTF_LOAD, &btf, sizeof(btf)),
			.func_info_rec_size = sizeof(*functions),
			.func_info = (unsigned long)functions,
			.func_info_cnt = program.functions,
		};
		int is_refused = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)) < 0;

		printf("%s: %s\n%s", program.name, is_refused ? strerror(errno) : "loaded", verdict);
		failures += is_refused;
	}
	printf("guest status: %u\n", failures);
	fflush(stdout);
	usleep(100000); /* for the console */
	reboot(RB_AUTOBOOT);
}
