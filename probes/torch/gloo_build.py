"""Where one build of PyTorch keeps what identifies a gloo collective, read off its own code."""

from dataclasses import dataclass

from tracer.binary.elf.file import ElfFile
from tracer.binary.sites.code_facts import constants

GROUP = "_ZN4c10d16ProcessGroupGloo"
_CONST_GROUP = "_ZNK4c10d16ProcessGroupGloo"
_RANK_TO_NAME = 16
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
        stored = constants(elf, "_ZN4c10d7BackendC2Eii")
        # A back end's own setter is inlined in that of its group, unless it is virtual.
        setters = [
            *elf.symbols.functions(rb"^_ZN4c10d7Backend11setGroupUidE\w+$"),
            *elf.symbols.functions(rb"^_ZN4c10d12ProcessGroup12setGroupNameE\w+$"),
        ]
        rank, name, description = (
            group_fields(stored, setters[0].name, constants(elf, setters[0].name))
            if setters
            else (None, None, None)
        )
        return cls(
            operation=_only_field(elf, "_ZNK4c10d4Work14retrieveOpTypeEv"),
            number=number,
            outputs=outputs if has_outputs else None,
            counter=_only_field(elf, f"{GROUP}7nextTagEv"),
            rank=rank,
            name=name,
            description=description,
        )


def _only_field(elf: ElfFile, accessor: str) -> int | None:
    offsets = [at for at in constants(elf, accessor) if at > 8]
    return offsets[0] if len(offsets) == 1 else None


def group_fields(
    stored: set[int], setter: str, touched: set[int]
) -> tuple[int | None, int | None, int | None]:
    """A back end's rank, name and description, from the offsets in its constructor and setter.

    After a vtable and one or two words of reference counts, it has in a row: the rank, the size,
    a debug level, the name and the description. The first two may be stored as one word.
    """
    name = min((at for at in touched & stored if at >= 16 + _RANK_TO_NAME), default=None)
    if name is None or name - _RANK_TO_NAME not in (16, 24):
        return None, None, None
    rank = name - _RANK_TO_NAME
    description = name + (8 if setter.endswith("RKSs") else 32)  # the old std::string is a pointer
    has_rank = {rank, rank + 8} <= stored
    return rank if has_rank else None, name, description if description in stored else None
