"""Where the functions of CUDA's runtime and driver take their arguments.

A signature names the parameters in order, with `_` for one that is not read. A `dim3` is passed as
two, `*_xy` and `*_z`. The name of a structure stands for a pointer to it.
"""

from collections.abc import Mapping, Sequence

from tracer.arch import machine
from tracer.spec import Field, Reader, argument, on_stack

_FOUR_BYTES = {"kind", "from_type", "to_type", "shared_int", "type", "root", "peer"} | {
    f"{shape}_{axis}" for shape in ("grid", "block") for axis in "xyz"
}
_SHAPES = {"grid_xy": 0, "grid_z": 8, "block_xy": 12, "block_z": 20}
_ARRAYS = {"from_array": 0, "to_array": 64}
_STRUCTURES = {
    "cudaLaunchConfig_t": {**_SHAPES, "shared": 24, "stream": 32},
    "CUlaunchConfig": {**_SHAPES, "shared_int": 24, "stream": 32},
    "cudaMemcpy3DParms": {**_ARRAYS, "bytes": 128, "rows": 136, "layers": 144, "kind": 152},
    "cudaMemcpy3DPeerParms": {**_ARRAYS, "to_array": 72, "bytes": 144, "rows": 152, "layers": 160},
    "CUDA_MEMCPY2D": {"from_type": 16, "to_type": 72, "bytes": 112, "rows": 120},
    "CUDA_MEMCPY3D": {"from_type": 32, "to_type": 120, "bytes": 176, "rows": 184, "layers": 192},
}

_RUNTIME_LAUNCH = "function grid_xy grid_z block_xy block_z _ shared stream"
_DRIVER_LAUNCH = "function grid_x grid_y grid_z block_x block_y block_z shared_int stream"
LAUNCHES = {
    "cudaLaunchKernel": _RUNTIME_LAUNCH,
    "cudaLaunchCooperativeKernel": _RUNTIME_LAUNCH,
    "cudaLaunchKernelExC": "cudaLaunchConfig_t function",
    "cuLaunchKernel": _DRIVER_LAUNCH,
    "cuLaunchCooperativeKernel": _DRIVER_LAUNCH,
    "cuLaunchKernelEx": "CUlaunchConfig function",
}
REPLAYS = {"cudaGraphLaunch": "_ stream", "cuGraphLaunch": "_ stream"}

# Each of these has an `Async` form too, with a stream after the other parameters.
_BLOCKING_COPIES = {
    "cudaMemcpy": "_ _ bytes kind",
    "cudaMemcpyPeer": "_ _ _ _ bytes",
    "cudaMemcpyToSymbol": "_ _ bytes _ kind",
    "cudaMemcpyFromSymbol": "_ _ bytes _ kind",
    "cudaMemcpyToArray": "_ _ _ _ bytes kind",
    "cudaMemcpyFromArray": "_ _ _ _ bytes kind",
    "cudaMemcpyArrayToArray": "_ _ _ _ _ _ bytes kind",
    "cudaMemcpy2D": "_ _ _ _ bytes rows kind",
    "cudaMemcpy2DToArray": "_ _ _ _ _ bytes rows kind",
    "cudaMemcpy2DFromArray": "_ _ _ _ _ bytes rows kind",
    "cudaMemcpy2DArrayToArray": "_ _ _ _ _ _ bytes rows kind",
    "cudaMemcpy3D": "cudaMemcpy3DParms",
    "cudaMemcpy3DPeer": "cudaMemcpy3DPeerParms",
    "cuMemcpy": "_ _ bytes",
    "cuMemcpyPeer": "_ _ _ _ bytes",
    **{f"cuMemcpy{way}_v2": "_ _ bytes" for way in ("HtoD", "DtoH", "DtoD")},
    **{f"cuMemcpy{way}_v2": "_ _ _ bytes" for way in ("HtoA", "AtoH", "DtoA", "AtoD")},
    "cuMemcpyAtoA_v2": "_ _ _ _ bytes",
    "cuMemcpy2D_v2": "CUDA_MEMCPY2D",
    "cuMemcpy2DUnaligned_v2": "CUDA_MEMCPY2D",
    "cuMemcpy3D_v2": "CUDA_MEMCPY3D",
    "cuMemcpy3DPeer": "CUDA_MEMCPY3D",
}
COPIES = {
    **_BLOCKING_COPIES,
    **{
        "{}Async{}{}".format(*name.partition("_")): f"{signature} stream"
        for name, signature in _BLOCKING_COPIES.items()
    },
    "cudaMemcpyBatchAsync": "_ _ sizes _ _ _ _ stream",
    "cudaMemcpy3DBatchAsync": "_ _ _ stream",
    "cuMemcpyBatchAsync": "_ _ sizes _ _ _ _ _ stream",
    "cuMemcpy3DBatchAsync": "_ _ _ _ stream",
    "cuMemcpyBatchAsync_v2": "_ _ sizes _ _ _ _ stream",
    "cuMemcpy3DBatchAsync_v2": "_ _ _ stream",
    **{f"{api}MemcpyWithAttributesAsync": "_ _ bytes _ stream" for api in ("cu", "cuda")},
    **{f"{api}Memcpy3DWithAttributesAsync": "_ _ stream" for api in ("cu", "cuda")},
}
# CUDA 13 took a parameter away from these without renaming them.
COPIES_OF_RUNTIME_12 = {
    "cudaMemcpyBatchAsync": COPIES["cuMemcpyBatchAsync"],
    "cudaMemcpy3DBatchAsync": COPIES["cuMemcpy3DBatchAsync"],
}

# The size of a pitched allocation or of an array is for the driver to choose.
ALLOCATIONS = {
    **dict.fromkeys(("cudaMalloc", "cudaMallocManaged", "cudaMallocHost"), "_ bytes"),
    **dict.fromkeys(("cuMemAlloc_v2", "cuMemAllocManaged", "cuMemAllocHost_v2"), "_ bytes"),
    **dict.fromkeys(("cudaHostAlloc", "cuMemHostAlloc", "cuMemCreate"), "_ bytes"),
    **dict.fromkeys(("cudaMallocAsync", "cuMemAllocAsync"), "_ bytes stream"),
    **dict.fromkeys(("cudaMallocFromPoolAsync", "cuMemAllocFromPoolAsync"), "_ bytes _ stream"),
    **dict.fromkeys(("cudaMallocPitch", "cudaMalloc3D", "cuMemAllocPitch_v2"), ""),
    **dict.fromkeys(("cudaMallocArray", "cudaMalloc3DArray", "cudaMallocMipmappedArray"), ""),
    **dict.fromkeys(("cuArrayCreate_v2", "cuArray3DCreate_v2", "cuMipmappedArrayCreate"), ""),
}
FREES = {
    **dict.fromkeys(("cudaFree", "cudaFreeHost", "cudaFreeArray", "cudaFreeMipmappedArray"), ""),
    **dict.fromkeys(("cuMemFree_v2", "cuMemFreeHost", "cuMemRelease"), ""),
    **dict.fromkeys(("cuArrayDestroy", "cuMipmappedArrayDestroy"), ""),
    **dict.fromkeys(("cudaFreeAsync", "cuMemFreeAsync"), "_ stream"),
}
# These wait until the device has done all its work, since that may still use the memory.
FREES_THAT_WAIT = {"cudaFree", "cudaFreeHost", "cuMemFree_v2", "cuMemFreeHost"}
# Expandable segments grow by `cuMemCreate` and the first two, and shrink by the third.
MAPPINGS = {"cuMemMap": "map", "cuMemSetAccess": "access", "cuMemUnmap": "unmap"}
WAITS = {
    **dict.fromkeys(("cudaStreamSynchronize", "cuStreamSynchronize"), "stream"),
    **dict.fromkeys(("cudaEventSynchronize", "cuEventSynchronize"), "event"),
    **dict.fromkeys(("cudaDeviceSynchronize", "cudaThreadSynchronize"), "device"),
    **dict.fromkeys(("cuCtxSynchronize", "cuCtxSynchronize_v2"), "device"),
}


class Signature:
    """Reads the named parameters of one CUDA function."""

    def __init__(self, parameters: str) -> None:
        self._readers: dict[str, Reader] = {}
        self.positions = {name: at for at, name in enumerate(parameters.split()) if name != "_"}
        for name, position in self.positions.items():
            self._readers |= _readers(name, position)
        self.reader = tuple(step for reader in self._readers.values() for step in reader)
        self.field_count = len(self._readers)

    def decode(self, fields: Sequence[Field | None]) -> Mapping[str, int]:
        """Without what could not be read."""
        found = {}
        for name, field in zip(self._readers, fields, strict=False):
            if field is None or field.cut:
                continue
            words = [
                int.from_bytes(field.data[at : at + 8], "little")
                for at in range(0, len(field.data), 8)
            ]
            if name == "sizes":
                found["bytes"] = sum(words)
            elif name.endswith("_xy"):
                found[f"{name[:-2]}y"], found[name[:-1]] = divmod(words[0], 1 << 32)
            else:
                found[name] = words[0]
        return found


def _size(name: str) -> int:
    return 4 if name in _FOUR_BYTES else 8


def _readers(name: str, position: int) -> dict[str, Reader]:
    if (beyond := position - len(machine.ARGUMENT_REGISTERS)) >= 0:
        return {name: on_stack(8 * beyond).as_bytes(_size(name))}
    value = argument(position)
    if name == "sizes":  # an array, whose length is the next parameter
        end = argument(position + 1).keep(times=8) + value.plus_kept().keep()
        return {name: end + value.as_bytes_until_kept()}
    if members := _STRUCTURES.get(name):
        return {each: value.plus(at).as_bytes(_size(each)) for each, at in members.items()}
    return {name: value.as_integer(_size(name))}
