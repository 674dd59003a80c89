// Usage: handlers MS...
//
// Calls an overload of shop::Cart::checkout() for each argument, which takes so long and then jumps
// to another function. With a negative one it throws instead.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <unistd.h>

namespace shop
{
struct Cart {
	int checkout(long ms);
	int checkout(const char *text);
};

__attribute__((noipa)) static int charge(long ms)
{
	return usleep(static_cast<useconds_t>(ms) * 1000) + 1;
}

__attribute__((noipa)) int Cart::checkout(long ms)
{
	if (ms < 0)
		throw std::invalid_argument("negative");
	return charge(ms);
}

__attribute__((noipa)) int Cart::checkout(const char *text)
{
	return std::puts(text) + 1;
}
} // namespace shop

int main(int argc, char **argv)
{
	shop::Cart cart;

	for (int i = 1; i < argc; i++) {
		try {
			cart.checkout(std::atol(argv[i]));
		} catch (const std::invalid_argument &) {
			std::puts("caught");
		}
	}
	return 0;
}
