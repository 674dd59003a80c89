/* Prints 200, or 170 with -DDISCOUNT, when another function is where handle_request() was. */
#include <stdio.h>

#ifdef DISCOUNT
__attribute__((noipa)) long discount(long price)
{
	return price - 30;
}
#else
#define discount(price) (price)
#endif

__attribute__((noipa)) long handle_request(long count)
{
	return count * 2;
}

int main(void)
{
	printf("%ld\n", discount(handle_request(100)));
	return 0;
}
