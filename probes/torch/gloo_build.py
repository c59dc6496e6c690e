"""Where one build of PyTorch keeps what identifies a gloo collective, read off its own code."""

from dataclasses import dataclass

from tracer.binary.elf.file import ElfFile
from tracer.binary.sites.code_facts import constants

GROUP = "_ZN4c10d16ProcessGroupGloo"
_CONST_GROUP = "_ZNK4c10d16ProcessGroupGloo"
_STRING = "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_STRING_SIZE = 32
# From a work's outputs to its sequence number: the vector, a future and a std::function.
_OUTPUTS_TO_NUMBER = 24 + 8 + 32


@dataclass(frozen=True)
class GlooLayout:
    """Offsets into gloo's work and group. Each is None unless the build's code confirms it."""

    # In an AsyncWork:
    operation: int | None
    number: int | None  # counts sends and receives too, so it differs between ranks
    outputs: int | None
    # In a ProcessGroupGloo:
    counter: int | None  # of collectives: the tag by which gloo itself matches them
    rank: int | None  # the size follows it
    name: int | None
    description: int | None

    @classmethod
    def of(cls, elf: ElfFile) -> "GlooLayout":
        number = _only_field(elf, f"{_CONST_GROUP}9AsyncWork17getSequencenumberEv")
        outputs = number and number - _OUTPUTS_TO_NUMBER
        has_outputs = outputs and {outputs, outputs + 8} <= constants(
            elf, f"{GROUP}9AsyncWork6resultEv"
        )
        # The constructor stores the rank and the size first, after a vtable and a reference count.
        stored = constants(elf, "_ZN4c10d7BackendC2Eii")
        rank = min((at for at in stored if at > 8 and at + 4 in stored), default=None)
        name = _string_field(elf, f"_ZN4c10d7Backend11setGroupUidE{_STRING}", stored)
        return cls(
            operation=_only_field(elf, "_ZNK4c10d4Work14retrieveOpTypeEv"),
            number=number,
            outputs=outputs if has_outputs else None,
            counter=_only_field(elf, f"{GROUP}7nextTagEv"),
            rank=rank if rank in (16, 24) else None,
            name=name,
            description=name + _STRING_SIZE if name and name + _STRING_SIZE in stored else None,
        )


def _only_field(elf: ElfFile, accessor: str) -> int | None:
    offsets = [at for at in constants(elf, accessor) if at > 8]
    return offsets[0] if len(offsets) == 1 else None


def _string_field(elf: ElfFile, setter: str, initialised: set[int]) -> int | None:
    """A std::string is a pointer, a length and a buffer; its setter touches all three."""
    touched = constants(elf, setter) & initialised
    found = [at for at in touched if at >= _STRING_SIZE and {at + 8, at + 16} <= touched]
    return found[0] if len(found) == 1 else None
