/* What flow.c calls through its PLT. */
static volatile int total;

void library_function(void (*callback)(void))
{
	callback();
	total++;
}

static int chosen_variant(int value)
{
	return total + value;
}

__attribute__((used)) static int (*choose_variant(void))(int)
{
	return chosen_variant;
}

int library_ifunc(int value) __attribute__((ifunc("choose_variant")));
