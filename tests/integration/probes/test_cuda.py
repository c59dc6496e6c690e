"""What the CUDA probes make of arguments, names and code. The heavy tests use NVIDIA's binaries."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cuda.comparison import demangled_by_gnu, spelling
from tests.support.binaries import addresses_by_nm, build, open_elf, private_cache  # noqa: F401
from tracer.binary.constant_arguments import CallsOf
from tracer.binary.elf.file import BadElf
from tracer.probes.cuda import driver
from tracer.probes.cuda.names import display_names
from tracer.probes.cuda.stubs import Stubs

SINE = (
    "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_15sin_kernel_cudaERNS_18TensorIterator"
    "BaseEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EELb0EEEviT0_T1_"
)

PRODUCT = (
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13AUnaryFunctorIlllNS0_15binary_internal"
    "10MulFunctorIlEEEESt5arrayIPcLm2EELb0EEEviT0_T1_"
)

REGISTERING = """
extern "C" void __cudaRegisterFunction(void *, void (*)(), const char *, const char *);
void exported() {}
static void local() { asm("nop"); }
static void folded() { asm("nop; nop"); }
static void either() { asm("nop; nop; nop"); }
extern "C" void start(void *binary, bool choice) {
    __cudaRegisterFunction(binary, exported, "", "first");
    if (choice) __cudaRegisterFunction(binary, local, "", "second");
    __cudaRegisterFunction(binary, folded, "", "one");
    __cudaRegisterFunction(binary, folded, "", "another");
    __cudaRegisterFunction(binary, either, "", choice ? "left" : "right");
    asm("nop");
}
"""


@pytest.mark.parametrize(
    ("symbol", "short"),
    [
        (SINE, "vectorized_elementwise_kernel<sin_kernel_cuda>"),
        (PRODUCT, "vectorized_elementwise_kernel<MulFunctor>"),
        ("_ZN12_GLOBAL__N_17softmaxIN3c104HalfELi4EEEvPT_", "softmax"),
        ("_ZN12_GLOBAL__N_15applyINS_4WorkEEEvT_", "apply<Work>"),
        ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
    ],
)
def test_names(symbol, short):
    assert display_names(symbol)[1] == short
    assert spelling(display_names(symbol)[0]) == spelling(*demangled_by_gnu([symbol]))


def library(folder, source, *flags):
    (folder / "source.cpp").write_text(source)
    return build(folder / "library.so", "-shared", "-fPIC", *flags, folder / "source.cpp")


@pytest.mark.parametrize(
    ("before_name", "getters", "is_believed"),
    [
        ("long type;", ("Func", "Kernel"), True),
        ("long type, more;", ("Func", "Kernel"), False),
        ("long type;", ("Func",), False),
    ],
)
def test_a_handle_is_read_only_as_the_driver_reads_it(before_name, getters, is_believed, tmp_path):
    source = f"struct Handle {{ {before_name} const char *name; }};" + "".join(
        f'extern "C" int cu{each}GetName(const char **name, Handle *handle) '
        f"{{ if (handle->type != {number}) return 400; *name = handle->name; return 0; }}"
        for number, each in enumerate(getters, 1)
    )
    with open_elf(library(tmp_path, source, "-O2")) as elf:
        assert driver.handles_have_names(elf) is is_believed


def test_a_thunk_is_followed_and_a_wrapper_is_not(tmp_path):
    source = """static int work(int x) { return x + 1; }
        __attribute__((visibility("hidden"))) int (*slot)(int) = work;
        extern "C" int cuThunk(int x) { return slot(x); }
        extern "C" int cuWrapper(int x) { return slot(x) + 1; }"""
    path = library(tmp_path, source, "-O2")
    addresses = addresses_by_nm(path)
    with open_elf(path) as elf:
        found = driver.behind_thunks(elf, elf.symbols.functions(b"^cu"))
    assert {function.name: function.address for function in found} == {
        "cuThunk": addresses["_ZL4worki"],
        "cuWrapper": addresses["cuWrapper"],
    }


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fno-plt", "-Os -fcf-protection -Wl,-z,ibt"])
def test_stubs_are_named_by_the_code_that_registers_them(flags, tmp_path):
    path = library(tmp_path, REGISTERING, *flags.split())
    addresses = addresses_by_nm(path)
    with open_elf(path) as elf:
        stubs = ("_Z8exportedv", "_ZL5localv", "_ZL6foldedv", "_ZL6eitherv", "start")
        names = [Stubs(elf).kernel(addresses[stub]) for stub in stubs]
    assert names[:3] == [b"first", b"second", b""]
    assert not names[3] and names[4] is None


@pytest.fixture(scope="module")
def registering(tmp_path_factory):
    path = library(tmp_path_factory.mktemp("registering"), REGISTERING, "-O2")
    with open_elf(path) as elf:
        return path, elf.offset_of(addresses_by_nm(path)["start"])


@settings(max_examples=150)
@given(st.integers(0, 150), st.binary(min_size=1, max_size=24))
def test_damaged_code_gives_only_addresses_or_nothing(registering, at, damage):
    path, start = registering
    content = bytearray(path.read_bytes())
    content[start + at : start + at + len(damage)] = damage
    (damaged := path.with_name("damaged.so")).write_bytes(content)
    with open_elf(damaged) as elf, contextlib.suppress(BadElf):
        for arguments in CallsOf(elf, "__cudaRegisterFunction").everywhere():
            assert all(value is None or 0 <= value < 2**64 for value in arguments)
