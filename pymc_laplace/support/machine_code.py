"""LLVM functions for this processor. llvmlite compiles one in milliseconds, where loading Numba takes a second."""

import ctypes
from typing import Any


def compiled(function: Any) -> Any:
    """A function of `llvmlite.ir` that takes some addresses and a count, as a callable that releases the GIL."""
    from llvmlite import binding  # small fits do without it

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    host = {"cpu": binding.get_host_cpu_name(), "features": binding.get_host_cpu_features().flatten()}
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(**host, jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(function.module)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(function.args) - 1), ctypes.c_int64)
    call: Any = signature(engine.get_function_address(function.name))
    call.engine = engine  # which owns the code
    return call
