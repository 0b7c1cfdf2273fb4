"""Execution providers. Fusewright presents itself as the one that every client can use."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from fusewright.onnxruntime.errors import InvalidArgument

CPU_PROVIDER = "CPUExecutionProvider"

type Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
type ProviderOptions = Sequence[Mapping[Any, Any]] | None


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers, options: ProviderOptions) -> None:
    """As in ONNX Runtime, a provider that is not available is a warning, and the CPU takes its place."""
    if providers is None:
        return
    if options is not None and len(options) != len(providers):
        raise InvalidArgument("providers and provider_options must have the same length")
    for provider in [providers] if isinstance(providers, str) else providers:
        match provider:
            case str(name) | (str(name), Mapping()):
                if name != CPU_PROVIDER:
                    warnings.warn(f"provider {name!r} is not available; using {CPU_PROVIDER}", stacklevel=3)
            case _:
                raise InvalidArgument(f"a provider is a name or a (name, options) pair, not {provider!r}")
