"""A quicker way to compile a kernel that is made of many small parts.

`register_jitable` optimises each part and makes machine code of it, and does so again within each
of its callers. Here a part is only translated, and is optimised once, in the kernel that links it.
That takes a third off the wait for the first value. It builds on classes that numba does not
document, so `jit` uses it only with the versions that it was tried with.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numba.core.codegen
import numba.core.compiler
import numba.core.registry
import numba.core.typing.templates
import numba.extending
from llvmlite import binding

_core: Any = numba.core
_extending: Any = numba.extending


class Compiler(_core.compiler.Compiler):  # type: ignore[misc]
    """The `pipeline_class` of kernels and their parts."""

    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        if library is None:
            library = _Kernel(target.codegen(), "kernel")
            library.enable_object_caching()
        super().__init__(typing, target, library, *others)


def register_part(name: Any, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Have compiled code run `function` where it calls `name`. It is translated once by type."""
    target, parameters = _core.registry.cpu_target, inspect.signature(function)

    @functools.cache
    def translated(kinds: tuple[Any, ...]) -> Any:
        flags = target.options.parse_as_flags(_core.compiler.Flags(), options)
        flags.no_compile = True
        library = _Part(target.target_context.codegen(), function.__qualname__)
        contexts = target.typing_context, target.target_context
        result = Compiler(*contexts, library, kinds, None, flags, {}).compile_extra(function)
        library.finalize()
        return result

    class Call(_core.typing.templates.AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(name)

        def generic(self, given: Any, named: Any) -> Any:
            kinds = tuple(map(_core.types.unliteral, parameters.bind(*given, **named).args))
            return translated(kinds).signature.replace(pysig=parameters)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = translated(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    _core.typing.templates.infer_global(name, _core.types.Function(Call))
    _extending.lower_builtin(name, _core.types.VarArg(_core.types.Any))(call)


class _Kernel(_core.codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimised by one run of LLVM. numba's other runs serve reference counts, which are off."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        tuning.loop_unrolling = True
        builder = binding.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _Part(_Kernel):
    def _optimize_final_module(self) -> None:
        """Left to the kernel that links it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True
