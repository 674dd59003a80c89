#include "daemon/capture/stacks/registers.h"

#include <sys/user.h>

#define PLACE(name) (offsetof(struct user_regs_struct, name) / sizeof(uint64_t))

#ifdef __aarch64__

#define MODE_32_BIT 0x10
#define INSTRUCTION_SIZE 4
/* Of the exception syndrome. */
#define CLASS_OF(syndrome) ((syndrome) >> 26 & 0x3f)
#define CLASS_INSTRUCTION_ABORT 0x20
#define CLASS_DATA_ABORT 0x24
#define IS_WRITE (1 << 6)
#define IS_CACHE_OPERATION (1 << 8)

enum { PC = PLACE(pc), SP = PLACE(sp), FP = 29, LR = 30 };

static size_t place_of_argument(unsigned index)
{
	return index;
}

struct frame_registers look_frame(const struct thread_look *look)
{
	const uint64_t rewound = look->facts.flags & LOOK_REWOUND ? INSTRUCTION_SIZE : 0;

	return (struct frame_registers){ look->registers[PC] + rewound, look->registers[SP],
					 look->registers[FP], look->registers[LR] };
}

bool look_is_32_bit(const struct thread_look *look)
{
	return look->registers[PLACE(pstate)] & MODE_32_BIT;
}

enum fault_access look_fault_access(const struct thread_look *look)
{
	const uint64_t syndrome = look->facts.fault_syndrome;

	if (CLASS_OF(syndrome) == CLASS_INSTRUCTION_ABORT)
		return ACCESS_EXECUTE;
	if (CLASS_OF(syndrome) != CLASS_DATA_ABORT || syndrome & IS_CACHE_OPERATION)
		return ACCESS_UNKNOWN;
	return syndrome & IS_WRITE ? ACCESS_WRITE : ACCESS_READ;
}

void look_list_registers(const struct thread_look *look, uint64_t ret_words[STACK_REGISTERS])
{
	for (size_t i = 0; i < STACK_REGISTERS; i++)
		ret_words[i] = look->registers[i];
}

void look_set_sampled(struct thread_look *look, const uint64_t words[N_SAMPLED_REGISTERS])
{
	for (size_t i = 0; i < N_SAMPLED_REGISTERS; i++)
		look->registers[i] = words[i];
}

#else

#define CODE_SEGMENT_32_BIT 0x23
#define TRAP_PAGE_FAULT 14
#define IS_WRITE (1 << 1)
#define IS_FETCH (1 << 4)
#define R8_TO_R15 \
	PLACE(r8), PLACE(r9), PLACE(r10), PLACE(r11), PLACE(r12), PLACE(r13), PLACE(r14), PLACE(r15)

enum { PC = PLACE(rip), SP = PLACE(rsp), FP = PLACE(rbp) };

static size_t place_of_argument(unsigned index)
{
	static const size_t places[SYSCALL_ARGUMENTS] = { PLACE(rdi), PLACE(rsi), PLACE(rdx),
							  PLACE(r10), PLACE(r8),  PLACE(r9) };

	return places[index];
}

struct frame_registers look_frame(const struct thread_look *look)
{
	return (struct frame_registers){ look->registers[PC], look->registers[SP],
					 look->registers[FP], 0 };
}

bool look_is_32_bit(const struct thread_look *look)
{
	return (uint16_t)look->registers[PLACE(cs)] == CODE_SEGMENT_32_BIT;
}

enum fault_access look_fault_access(const struct thread_look *look)
{
	const uint64_t syndrome = look->facts.fault_syndrome;

	if (syndrome >> 32 != TRAP_PAGE_FAULT)
		return ACCESS_UNKNOWN;
	if (syndrome & IS_FETCH)
		return ACCESS_EXECUTE;
	return syndrome & IS_WRITE ? ACCESS_WRITE : ACCESS_READ;
}

void look_list_registers(const struct thread_look *look, uint64_t ret_words[STACK_REGISTERS])
{
	static const size_t places[] = { PLACE(rax), PLACE(rdx), PLACE(rcx), PLACE(rbx), PLACE(rsi),
					 PLACE(rdi), FP,	 SP,	     R8_TO_R15 };

	for (size_t i = 0; i < STACK_REGISTERS; i++)
		ret_words[i] = i < G_N_ELEMENTS(places) ? look->registers[places[i]] : 0;
}

void look_set_sampled(struct thread_look *look, const uint64_t words[N_SAMPLED_REGISTERS])
{
	static const size_t places[N_SAMPLED_REGISTERS] = {
		PLACE(rax), PLACE(rbx), PLACE(rcx), PLACE(rdx), PLACE(rsi),
		PLACE(rdi), FP,		SP,	    PC,		R8_TO_R15,
	};

	for (size_t i = 0; i < N_SAMPLED_REGISTERS; i++)
		look->registers[places[i]] = words[i];
}

#endif

uint64_t look_argument(const struct thread_look *look, unsigned index)
{
	return index ? look->registers[place_of_argument(index)] : look->facts.first_argument;
}

void look_set_argument(struct thread_look *look, unsigned index, uint64_t value)
{
	look->registers[place_of_argument(index)] = value;
	if (!index)
		look->facts.first_argument = value;
}

void look_set_frame(struct thread_look *look, struct frame_registers frame)
{
	look->registers[PC] = frame.pc;
	look->registers[SP] = frame.sp;
	look->registers[FP] = frame.fp;
#ifdef __aarch64__
	look->registers[LR] = frame.lr;
#endif
}
