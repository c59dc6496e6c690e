# Shapes that a compiler emits rarely or never. A label `f.x` marks a place that a test expects.
    .intel_syntax noprefix
    .text
.macro function name
    .globl \name
    .protected \name
    .type \name, @function
\name:
    .cfi_startproc
.endm
.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

function late_push
    endbr64
    mov rax, [rdi]
late_push.entry:
    push rbx
    pop rbx
    ret
end late_push

function argument_changed
    endbr64
argument_changed.entry:
    mov esi, 1
    push rbx
    pop rbx
    ret
end argument_changed

function memory_changed
memory_changed.entry:
    mov qword ptr [rdi], 0
    push rbx
    pop rbx
    ret
end memory_changed

function loop_after_landing
loop_after_landing.entry:
    endbr64
1:  nop
    dec rdi
    jnz 1b
    ret
end loop_after_landing

function vex_first
    vmovq rax, xmm0
vex_first.entry:
    add rdi, rax
    ret
end vex_first

function nop5_first
    .byte 0x0f, 0x1f, 0x44, 0, 0
nop5_first.entry:
    add rdi, rax
    ret
end nop5_first

function loop_at_start
1:  dec rdi
    jnz 1b
    ret
end loop_at_start

function table_to_start
1:  lea rdx, [rip + 3f]
    movzx eax, byte ptr [rdi]
    inc rdi
    movsxd rax, dword ptr [rdx + 4 * rax]
    add rax, rdx
    jmp rax
2:  ret
end table_to_start
    .section .rodata
3:  .long 2b - 3b, 1b - 3b
    .text

# What follows its table happens to read as an entry that leads into the linker's stubs.
function table_before_other_data
    lea rdx, [rip + 3f]
    movsxd rax, dword ptr [rdx + 4 * rdi]
    add rax, rdx
    jmp rax
table_before_other_data.exit:
2:  ret
end table_before_other_data
    .section .rodata
3:  .long 2b - 3b
    .reloc ., R_X86_64_PLT32, getpid + 4
    .long 0
    .text

function locked_first
    lock inc qword ptr [rdi]
    ret
end locked_first

function prefixed_return
    push rbx
    call rdi
    pop rbx
    .byte 0x2e, 0xc3
end prefixed_return

function jump_into_instruction
    test edi, edi
    jz 1f + 1
1:  mov eax, 0xc3c3c3c3
    ret
end jump_into_instruction

function undecodable
    ret
    .byte 0x06
end undecodable

function cut_short
    ret
    .byte 0xb8, 0
end cut_short

function runs_on
    xor eax, eax
end runs_on

function data_after_return
    xor eax, eax
data_after_return.exit:
    ret
    .byte 0xc3, 0xc3
end data_after_return

function conditional_tail
    test edi, edi
conditional_tail.tail:
    js getpid@PLT
conditional_tail.exit:
    ret
end conditional_tail

function hinted_branch
    push rbx
    call rdi
    test eax, eax
    .byte 0x3e
    jz 1f
    inc eax
1:  pop rbx
hinted_branch.exit:
    ret
end hinted_branch

function never_returns
    push rax
    call abort@PLT
end never_returns

function marked
    mov eax, 0x90909090
marked.marker:
    nop
    ret
end marked

    .section .rodata
not_code:
    nop

    .section .stapsdt.base, "a"
base:
    .byte 0

# As after prelinking: the note has the addresses from before a move by 16 bytes.
.macro marker name, semaphore
    .section .note.stapsdt, "", @note
    .balign 4
    .long 8, 2f - 1f, 3
    .asciz "stapsdt"
1:  .quad marked.marker - 16, base - 16, \semaphore
    .asciz "demo", "\name", "8@%rdi -4@%esi"
2:  .balign 4
.endm
    marker guarded, semaphore-16
    marker plain, 0

    .data
semaphore:
    .short 0

    .section .note.GNU-stack, "", @progbits
