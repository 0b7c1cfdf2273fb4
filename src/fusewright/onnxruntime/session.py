"""`InferenceSession`: an engine behind ONNX Runtime's methods."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fusewright import api
from fusewright.errors import Error, InputError
from fusewright.onnxruntime.binding import IOBinding
from fusewright.onnxruntime.errors import InvalidArgument
from fusewright.onnxruntime.options import RunOptions, SessionOptions
from fusewright.onnxruntime.providers import (
    ProviderOptions,
    Providers,
    check_providers,
    get_available_providers,
)
from fusewright.onnxruntime.values import OrtValue, content_of
from fusewright.runtime.declarations import ModelMetadata, NodeArg
from fusewright.runtime.pool import MAX_THREADS


class InferenceSession:
    """Compiles a model when it is made. `compile_options` go to `fw.compile`; `engine` is the result."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        compile_options: Mapping[str, Any] | None = None,
        **tuning: object,
    ) -> None:
        check_providers(providers, provider_options)
        options = self._sess_options = sess_options or SessionOptions()
        if options.optimized_model_filepath or options.enable_profiling:
            warnings.warn("Fusewright's sessions write no optimized model and no profile", stacklevel=2)
        # Private in ONNX Runtime too, but Optimum reads it.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        threads = min(max(options.intra_op_num_threads, 0), MAX_THREADS) or None
        self.engine = api.compile(path_or_bytes, **{"threads": threads, **(compile_options or {})})
        declared = self.engine._blueprint.declarations
        self._inputs_meta, self._outputs_meta = declared.required_inputs, declared.outputs
        self._overridable_initializers, self._model_meta = declared.overridable_inputs, declared.metadata
        #: Unlike the engine's, these repeat an output that the file lists twice.
        self._output_names = [each.name for each in declared.outputs]
        self._absent = {each.name: None for each in self._inputs_meta if each.type.startswith("optional")}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them if none is named."""
        if run_options is not None and run_options.terminate:
            raise Error("the call was not made, because `terminate` is set in its RunOptions")
        try:
            outputs = self.engine.run({**self._absent, **input_feed} if self._absent else input_feed)
        except InputError as error:
            raise InvalidArgument(*error.args) from None
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise InvalidArgument.unknown("output", error.args[0], outputs) from None

    # The other ways to run bypass a subclass's `run`, whose signature may differ, as in ONNX Runtime.
    __run = run

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        inputs = {name: content_of(value) for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.__run(output_names, inputs, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error message or "")`."""
        inputs = dict(input_feed)

        def work() -> None:
            try:
                outputs, failure = self.__run(output_names, inputs, run_options), ""
            except Exception as error:  # The caller may be waiting for the callback.
                outputs, failure = [], str(error) or repr(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding.fill(partial(self.__run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {provider: {} for provider in get_available_providers()}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """The name of the profile, which is empty because none is written. `engine.profile` gives one."""
        return ""
