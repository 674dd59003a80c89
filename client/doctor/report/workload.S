/* The program that `doctor --report` traces. It is in assembly, so that its instructions can be
 * counted by reading, and has no library, so that its trace needs no file of the machine.
 *
 * x19 is the walk's number, x20 its multiplier, and x21 holds 1.
 */
#include "client/doctor/report/orders.h"

	.file "workload.S"
	.section .note.GNU-stack, "", %progbits
	.text
	.globl _start

#ifndef __aarch64__
_start:
#else

#define SYS_READ 63
#define SYS_WRITE 64
#define SYS_EXIT 93
#define SYS_NANOSLEEP 101
#define SYS_SCHED_SETAFFINITY 122
#define SYS_PRCTL 167
#define SYS_GETPPID 173
#define PR_SET_DUMPABLE 4
#define PR_SET_NAME 15
#define CPU_SET_BYTES 128

.macro function name
	.type \name, %function
\name:
.endm

.macro end name
	.size \name, . - \name
.endm

.macro system number
	mov x8, #\number
	svc #0
.endm

.macro serve order, name
	cmp x1, #\order
	b.ne 9f
	bl \name
	b .Lanswer
9:
.endm

function _start
	/* Its crash must leave no core file, and wake no handler of those. */
	mov x0, #PR_SET_DUMPABLE
	mov x1, #0
	system SYS_PRCTL
	mov x0, #PR_SET_NAME
	adr x1, .Lname
	system SYS_PRCTL
	mov x19, #1
	ldr x20, .Lmultiplier
	mov x21, #1
	sub sp, sp, #16
.Lanswer:
	strb w0, [sp]
	mov x0, #1
	mov x1, sp
	mov x2, #1
	system SYS_WRITE
	mov x0, #0
	mov x2, #16
	system SYS_READ
	cmp x0, #16
	b.ne 1f
	ldp x1, x0, [sp]
	serve ORDER_WALK, walk
	serve ORDER_MOVE, move
	serve ORDER_SLEEP, sleep
	serve ORDER_ASK_KERNEL, ask_kernel
	serve ORDER_CRASH, crash
1:	mov x0, #0
	system SYS_EXIT
end _start

/* Two leaves are reached by conditional branches, and two by an indirect call. It returns 0. */
function walk
	stp x29, x30, [sp, #-16]!
	mov x29, sp
1:	madd x19, x19, x20, x21
	.rept WALK_PADDING
	mul x9, x9, x19
	.endr
	tbnz x19, #63, 3f
	tbnz x19, #62, 2f
	bl leaf0
	b 4f
2:	bl leaf1
	b 4f
3:	adr x2, leaf2
	adr x3, leaf3
	tst x19, #1 << 62
	csel x2, x2, x3, eq
	blr x2
4:	subs x0, x0, #1
	b.ne 1b
	ldp x29, x30, [sp], #16
	ret
end walk

.irp number, 0, 1, 2, 3
function leaf\number
	.rept \number
	nop
	.endr
	ret
end leaf\number
.endr

function move
	sub sp, sp, #CPU_SET_BYTES
	.set .Loffset, 0
	.rept CPU_SET_BYTES / 16
	stp xzr, xzr, [sp, #.Loffset]
	.set .Loffset, .Loffset + 16
	.endr
	lsr x1, x0, #6
	lsl x2, x21, x0
	str x2, [sp, x1, lsl #3]
	mov x0, #0
	mov x1, #CPU_SET_BYTES
	mov x2, sp
	system SYS_SCHED_SETAFFINITY
	add sp, sp, #CPU_SET_BYTES
	ret
end move

function sleep
	stp x0, xzr, [sp, #-16]!
	mov x0, sp
	mov x1, #0
	system SYS_NANOSLEEP
	add sp, sp, #16
	ret
end sleep

function ask_kernel
	mov x22, x0
1:	system SYS_GETPPID
	subs x22, x22, #1
	b.ne 1b
	mov x0, #0
	ret
end ask_kernel

function crash
	mov x0, #0
	nop
	nop
	str xzr, [x0]
	ret
end crash

	.balign 8
.Lmultiplier:
	.quad WALK_MULTIPLIER
.Lname:
	.asciz WORKLOAD_NAME
#endif
