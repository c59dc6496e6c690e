/* Loads a profiler's library as CUDA's driver does, and prints the version of its glibc. */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
	void *library = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);

	if (!library)
		return fputs(dlerror(), stderr), 1;
	int result = ((int (*)(void))dlsym(library, "InitializeInjection"))();

	dlclose(library);
	fputs(gnu_get_libc_version(), stdout);
	return result != 1;
}
