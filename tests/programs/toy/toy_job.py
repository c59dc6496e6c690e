import ctypes
import sys

toy, binding = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
toy.toy_table.restype = ctypes.c_void_p
handle = ctypes.c_void_p()

toy.toy_runtime(5)
toy.toy_driver(6)
for name in (b"first!", b"second!", b"first!"):
    toy.toy_define(ctypes.byref(handle), 2, name)
    toy.toy_by_handle(handle)
toy.toy_by_index(2, ctypes.c_void_p(toy.toy_table()))
binding.bound_jump(handle, 2)
toy.toy_submit(2)  # @submit
toy.toy_say_what_is_paged_out()
