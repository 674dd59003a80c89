// Five exceptions, each thrown through a frame with a destructor and one without.
#include "scenario.h"

struct Guard {
	FN ~Guard()
	{
		probe();
		NO_TAIL();
	}
};

FN static void thrower()
{
	if (sink < 1000)
		throw 1;
}

FN static void plain()
{
	thrower();
	NO_TAIL();
}

FN static void guarded()
{
	Guard guard;

	plain();
}

FN static void catcher()
{
	try {
		guarded();
	} catch (int) {
		probe();
	}
	NO_TAIL();
}

int main()
{
	for (int i = 0; i < 5; i++) {
		catcher();
		settled();
	}
	return 0;
}
