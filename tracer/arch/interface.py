"""What a processor's package provides. docs/internals/adding-a-processor.md has the checklist."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from tracer.arch.types import ArgumentPlace, Flow, FrameShape, Operand, Parameter, ThreadLocal


class Machine(Protocol):
    """The facts that need no disassembler. Every command loads them, so they import little."""

    NAME: str  # for people
    UNAME: str  # as `uname -m` prints it

    # Linux
    SYSCALLS: Mapping[str, int]  # those that the tracer makes, and those that threads wait in
    KERNEL_FIELDS: Mapping[str, str]  # by structure, the members whose offsets machine.h uses
    REGISTER_OFFSETS: Mapping[str, int]  # in struct pt_regs
    SYSCALL_REGISTERS: Sequence[str]  # a system call's arguments
    PERF_REGISTERS: Mapping[str, int]  # their bits in perf's `sample_regs_user`, lowest first

    # The calling convention
    DWARF_NUMBERS: Mapping[str, int]
    STACK_POINTER: str
    PROGRAM_COUNTER: str
    RESULT_REGISTER: str
    ARGUMENT_REGISTERS: Sequence[str]
    CALLEE_SAVED: Sequence[str]
    RETURN_ADDRESS: Operand  # at a function's entry
    STACK_ARGUMENTS_AT: int  # from the stack pointer, at a function's entry

    # ELF files
    ELF_MACHINE: int
    RELATIVE_RELOCATION: int
    POINTER_RELOCATIONS: Sequence[int]  # those that fill in a pointer in data
    SLOT_RELOCATIONS: Sequence[int]  # those that bind a slot of the GOT to a symbol
    MAX_STUB_SIZE: int  # of an entry of the PLT

    # Instructions
    BREAKPOINT: bytes  # what a uprobe writes over the start of one
    MARKER: bytes  # the one at a USDT marker
    MAX_INSTRUCTION_SIZE: int
    CALL_SIZES: Sequence[int]
    CALIBRATION_LOOP: bytes  # void loop(long count)
    CALIBRATION_EMULATED: int  # the offset of an instruction in it that the kernel emulates
    CALIBRATION_STEPPED: int  # and of one that it single-steps

    def marker_operand(self, text: str) -> Operand | None:
        """Parse an argument of a USDT marker. None if it is anywhere that no Operand can name."""

    def place_arguments(
        self, parameters: Iterable[Parameter], returns_in_memory: bool
    ) -> Iterator[ArgumentPlace]:
        """Where the calling convention puts each."""

    def stub_slot(self, code: bytes, address: int) -> int | None:
        """The pointer that the linker's stub at the start of `code` jumps through."""

    def thread_local_read(self, code: bytes, address: int) -> ThreadLocal | None:
        """The variable that a function returns, if that is thread-local and all that it does."""

    def opposite(self, condition: int) -> int:
        """The condition code that holds exactly when this one does not."""


class Listing(ABC):
    """The instructions of one stretch of code, which they cover exactly. Indexed from 0.

    It is made from the code and its address, and raises `Uncertain` if some of it does not decode.
    """

    start: int
    end: int
    addresses: list[int]
    flows: dict[int, Flow]  # for the instructions that do not simply go on to the next
    targets: dict[int, int]  # for the direct jumps, branches and calls

    @abstractmethod
    def code(self, index: int) -> bytes:
        """The instruction's bytes."""

    @abstractmethod
    def can_probe(self, index: int) -> bool:
        """Whether the kernel takes a uprobe there, and runs the instruction rightly."""

    @abstractmethod
    def is_emulated(self, index: int) -> bool:
        """Whether the kernel emulates it under a uprobe, which is cheaper than single-stepping."""

    @abstractmethod
    def condition(self, index: int) -> int | None:
        """When the emulated jump or branch is taken; None for always."""

    @abstractmethod
    def called_register(self, index: int) -> str | None:
        """For a call through a register, or such a tail call, if it can be probed."""

    @abstractmethod
    def slot(self, index: int) -> int | None:
        """The fixed place from which an indirect jump or call takes its target."""

    @abstractmethod
    def loaded_address(self, index: int) -> int | None:
        """The address in the file that it puts in a register."""

    @abstractmethod
    def returned_address(self, index: int) -> int | None:
        """If the code from here on does nothing but return an address in the file."""

    @abstractmethod
    def constants(self) -> list[int]:
        """The offsets from pointers, other than the stack's, and the small immediates."""

    @abstractmethod
    def is_padding(self, index: int) -> bool:
        """Whether it does nothing."""

    @abstractmethod
    def is_branch_landing(self, index: int) -> bool:
        """Whether it marks a permitted target of indirect branches."""

    @abstractmethod
    def suits_an_epilogue(self, index: int) -> bool:
        """Whether it only moves or adjusts a value, in about a cycle."""

    @abstractmethod
    def keeps_arguments(self, index: int) -> bool:
        """Whether the stack pointer, the argument registers and memory stay as they are."""

    @abstractmethod
    def first_emulated_in_frame(self, index: int) -> int:
        """An emulated branch soon after, with stack pointer and result intact; else `index`."""

    @abstractmethod
    def mentioned_addresses(self, is_relocatable: bool) -> set[int]:
        """Those that could be of a jump table or of a label."""

    @abstractmethod
    def is_switch(self, index: int) -> bool:
        """Whether the indirect jump is marked as local, or goes to a base plus an offset."""

    @abstractmethod
    def fixed_table(self, index: int) -> int | None:
        """The address of the array of pointers that the indirect jump picks its target from."""


class Disassembler(Protocol):
    """What else is read off machine code. Each `code` lies at `start`."""

    def frame_shape(self, code: bytes, start: int, address: int) -> FrameShape | None:
        """The frame of a whole function at `address`. None unless it is certain."""

    def is_call(self, code: bytes) -> bool:
        """Whether these bytes are exactly one call instruction."""

    def references(
        self, read: Callable[[int, int], bytes], extent: range, targets: set[int], calls_only: bool
    ) -> Iterator[int]:
        """In order, the ends of what may be instructions that call, jump to or take a target.

        It searches hundreds of megabytes, so it may give a few that are no instructions.
        """

    def constant_arguments(
        self, code: bytes, start: int, targets: set[int], bound_to: Callable[[int], int | None]
    ) -> list[list[int | None]]:
        """For each call of a target in a function, which of the first four arguments are constant.

        `bound_to` gives the address in the file that a slot of the GOT will hold.
        """

    def slots_used(self, code: bytes, start: int, jumps_only: bool) -> list[int]:
        """The fixed pointers that the code jumps or calls through."""

    def getter_offset(self, code: bytes, start: int) -> int | None:
        """N, for a function that does `*first = second[N]` in one place only."""
