/* Runs a target on the files that are given, in a build without libFuzzer. */
#include "tests/fuzz/target.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		g_autofree char *text = NULL;
		g_autofree uint8_t *exact = NULL; /* so that ASan sees a read of one byte more */
		size_t size;

		if (!g_file_get_contents(argv[i], &text, &size, NULL))
			g_error("cannot read %s", argv[i]);
		exact = g_memdup2(text, size ?: 1);
		fprintf(stderr, "running %s\n", argv[i]);
		LLVMFuzzerTestOneInput(exact, size);
	}
	return 0;
}
