/* What doctor and its workload agree on. The assembler reads this too. */
#pragma once

#define WORKLOAD_NAME "doctor-workload"

/* An order is two 64-bit words, one of these and a number. The answer is one byte, 0 if it was
 * carried out.
 */
#define ORDER_WALK 0	   /* so many steps */
#define ORDER_MOVE 1	   /* to that CPU */
#define ORDER_SLEEP 2	   /* so many seconds */
#define ORDER_ASK_KERNEL 3 /* so many calls of getppid() */
#define ORDER_CRASH 4

/* A step multiplies a number, at first 1, by this and adds 1. The top two bits then say which of
 * leaf0 to leaf3 it calls.
 */
#define WALK_MULTIPLIER 6364136223846793005
#define WALK_LEAVES 4
/* Multiplications in each step. Nothing but branches would overflow a trace unit. */
#define WALK_PADDING 16

/* The instructions of workload.S: around the steps of one order, in a step with its leaf, and in
 * the crashing function before its fault.
 */
#define WALK_FRAME_INSTRUCTIONS 4
#define STEP_INSTRUCTIONS(leaf) (WALK_PADDING + ((leaf) < 2 ? 8 : 10) + (leaf))
#define INSTRUCTIONS_BEFORE_FAULT 3
