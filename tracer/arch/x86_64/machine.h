/* All that the kernel side knows of the processor and of glibc's use of it. */
#pragma once

/* struct pt_regs. Other code knows only `ip`, `sp` and `syscall` by name. */
struct registers {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	u64 syscall, ip, cs, flags, sp, ss;
};

#define RETURN_ADDRESS_SIZE 8
#define SYSCALL_FUTEX 202
#define SYSCALL_ARGUMENT di /* the register of the first */
/* glibc keeps a thread's first 32 pthread keys here, as {sequence, value} pairs. */
#define FIRST_KEY_VALUE (784 + 8)
#define KEY_STRIDE 16
#define INLINE_KEYS 32
/* And here a pointer to the thread's table of each library's thread-local variables. */
#define LIBRARY_TABLE 8
#define LIBRARY_STRIDE 16

INLINE u64 first_argument(struct registers *regs)
{
	return regs->di;
}

/* At a function's entry. */
INLINE u64 return_address(struct registers *regs)
{
	return user_word(regs->sp);
}

INLINE u32 status_result(struct registers *regs)
{
	return regs->ax;
}

INLINE u64 thread_pointer(void)
{
	return kernel_word(current_task() + TASK_STRUCT_THREAD + THREAD_STRUCT_FSBASE);
}

/* Would a conditional jump with this condition code be taken? Branch-free, for the verifier. */
INLINE u64 condition_holds(struct registers *regs, u64 condition)
{
	u64 flags = regs->flags;
	u64 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
	u64 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
	u64 truths = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
		     parity << 5 | less << 6 | (less | zero) << 7 | 1 << (ALWAYS / 2);

	return (truths >> (condition / 2) ^ condition) & 1;
}
