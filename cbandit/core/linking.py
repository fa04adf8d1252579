"""Changes how numba links compiled functions, so that each is optimised once, within the function that Python calls.

Left alone, numba optimises a function and generates its machine code, and then does both again inside every function
that calls it, directly or not. That is about half of the time that compiling takes. It also makes results differ in
their last digits: the process that compiles runs the first copy, and one that loads the cache runs a later copy, whose
sums the optimiser has reordered again.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _SelfContainedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of a function that Python calls. It runs its own copies of the functions that it calls."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and function.name.startswith("_ZN7cbandit"):
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of a function that only compiled code calls. It stays LLVM's intermediate code until it is linked."""

    # numba stores the function's Python environment through this, but without machine code there is no place for it.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkingCompiler(Compiler):  # type: ignore[misc]
    """numba's usual pipeline, with one of the two libraries above."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        kind = _LinkOnlyLibrary if state.flags.no_cpython_wrapper else _SelfContainedLibrary
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)
