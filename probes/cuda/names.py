"""The name of the kernel behind the pointer that a launch is given. No name is ever a guess."""

import functools
import re
from collections.abc import Sequence

from tracer.binary.elf.symbols import demangle, short_name
from tracer.probes.cuda import driver
from tracer.probes.cuda.common import string_at, string_read, string_reader
from tracer.probes.cuda.stubs import Stubs
from tracer.spec import Code, Field, Mapped, Reader, Value

_MAX_HANDLES = 100_000
_MAX_SHORT_NAME = 120
_SYMBOL = re.compile(rb"[A-Za-z_$][\w$.]*")
# In template arguments: a name that is neither a namespace nor a number's suffix.
_ARGUMENT = re.compile(r"(?<![\w'])[A-Za-z_]\w*\b(?!::)")
_SAYS_NOTHING = re.compile(
    r"void|bool|char|short|int|long|float|double|unsigned|signed|const|true|false|operator|auto"
    r"|anonymous|namespace|Half|BFloat16|Float8\w+|complex|array|tuple|_+(nv_|half)\w*|policy_hub"
    r"|Tensor(Iterator\w*|Base|Info|List\w*Metadata)?|gpu_kernel\w*"
    r"|[AB]UnaryFunctor|BinaryFunctor|ReduceOp|func_wrapper_t"
)


def record_reader(handle: Value) -> Reader:
    """The three fields that `kernel_symbol` takes. They mean nothing if this is no handle."""
    return handle.as_bytes(4) + string_reader(handle.load(driver.NAME_OFFSET))


class Handles:
    """What one process's handles stand for."""

    def __init__(self) -> None:
        self.symbols: dict[int, str | None] = {}
        self._modules: dict[int, int] = {}

    def learn(self, handle: int, symbol: str | None, module: int = 0) -> None:
        if len(self.symbols) >= _MAX_HANDLES:
            self.forget()
        self.symbols[handle], self._modules[handle] = symbol, module

    def forget(self, module: int | None = None) -> None:
        """Those of a module that is unloaded, or else all: their addresses will be reused."""
        for handle, owner in list(self._modules.items()):
            if module in (None, owner):
                del self.symbols[handle], self._modules[handle]


_stubs_of = functools.lru_cache(32)(Stubs)


def kernel_symbol(
    code: Code, function: int, record: Sequence[Field | None], caller: int
) -> str | None:
    """`function` is a handle of the driver's, or the address of the kernel's host stub."""
    if _library_at(code, function):
        return of_stub(code, function)
    recorded = _in_record(code, record) if _driver_has_names(code) else None
    if recorded and not recorded.endswith("…"):
        return recorded
    caught = code.memo(Handles).symbols.get(function)
    return caught or _kept_by_stub(code, function, caller) or recorded


def as_symbol(text: bytes | None) -> str | None:
    return text.decode() if text and _SYMBOL.fullmatch(text) else None


def _library_at(code: Code, address: int) -> Mapped | None:
    holding = (
        library
        for library in code.libraries_mapped()
        if address >= library.bias and library.elf.is_code(address - library.bias)
    )
    return next(holding, None)


def of_stub(code: Code, stub: int) -> str | None:
    if (library := _library_at(code, stub)) is None:
        return None
    registered = _stubs_of(library.elf).kernel(stub - library.bias)
    return code.frame_at(stub).symbol if registered is None else as_symbol(registered)


def _kept_by_stub(code: Code, handle: int, caller: int) -> str | None:
    """For a handle that was looked up before we came, and is launched by its stub."""
    if not handle or (library := _library_at(code, caller)) is None:
        return None
    stubs = _stubs_of(library.elf).by_variable(caller - library.bias)
    for variable, stub in stubs.items():
        if code.read(library.bias + variable, 8) == handle.to_bytes(8, "little"):
            code.memo(Handles).learn(handle, symbol := of_stub(code, library.bias + stub))
            return symbol
    return None


def _driver_has_names(code: Code) -> bool:
    drivers = [each for each in code.libraries_mapped() if each.name.startswith(driver.FILE_PREFIX)]
    return bool(drivers) and all(driver.handles_have_names(each.elf) for each in drivers)


def _in_record(code: Code, record: Sequence[Field | None]) -> str | None:
    """It ends in … if it is too long for the probe and the rest can no longer be read."""
    handle_type, address, start = record
    if not (handle_type and address and handle_type.integer() in driver.HANDLE_TYPES):
        return None
    name = string_read(code, address, start)
    if name and name.cut and (whole := string_at(code, address.integer())).startswith(name.data):
        return as_symbol(whole)
    symbol = as_symbol(name.data) if name else None
    return f"{symbol}…" if symbol and name and name.cut else symbol


def display_names(symbol: str) -> tuple[str, str]:
    """In full, and as the kernel's own name with the most telling of its template arguments."""
    # With separate compilation, a static kernel has its source file's id in front.
    if prefix := re.match(r"__nv_static_(\d{1,3})_", symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :] or symbol
    return demangle(symbol), short_kernel_name(short_name(symbol))


def short_kernel_name(name: str) -> str:
    """Shorten a demangled name that has no parameters or return type."""
    qualified, _, arguments = name.partition("<")
    short = qualified.rpartition("::")[2]
    telling = (word for word in _ARGUMENT.findall(arguments) if not _SAYS_NOTHING.fullmatch(word))
    if word := next(telling, None):
        # The foreach operators of torch have one functor for the arity and one for the arithmetic.
        if re.search(r"Op\w*Functor$", word) and (second := next(telling, None)):
            word += f", {second}"
        short += f"<{word}>"
    if len(short) > _MAX_SHORT_NAME:
        short = short[:_MAX_SHORT_NAME] + "…"
    return short
