/* A busy neighbour, which writes much trace. */
#include <stdlib.h>

#define VALUES 512

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

int main(void)
{
	int values[VALUES];

	for (unsigned seed = 1;;) {
		for (int i = 0; i < VALUES; i++)
			values[i] = rand_r(&seed);
		qsort(values, VALUES, sizeof(*values), compare);
	}
}
