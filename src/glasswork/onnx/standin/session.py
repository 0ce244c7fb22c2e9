"""Defines `InferenceSession`, which runs a Glasswork model behind ONNX Runtime's interface."""

from __future__ import annotations

import os
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import glasswork
from glasswork.engine.model import Model
from glasswork.engine.options import SPECS, resolve
from glasswork.engine.planner import Planner
from glasswork.errors import Error, InputError, UnsupportedError
from glasswork.onnx.standin.binding import IOBinding
from glasswork.onnx.standin.description import ModelDescription, ModelMetadata, NodeArg, describe
from glasswork.onnx.standin.providers import ProviderOptions, Providers, pick_device, providers_of
from glasswork.onnx.standin.settings import RunOptions, SessionOptions
from glasswork.onnx.standin.values import OrtValue
from glasswork.program.source import Port
from glasswork.support.cache import Cache
from glasswork.support.console import warn
from glasswork.support.wording import listing, suggestion

if TYPE_CHECKING:
    from onnx import ModelProto

    from glasswork.devices.gpu import Gpu

# These keywords of ONNX Runtime's session cannot change a result.
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_SEED_BITS = 63

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Makes the random operators of each session that is made from now on draw a repeatable sequence."""
    global _seed
    _seed = seed


class InferenceSession:
    """Runs a model. `sess_options` may be ONNX Runtime's own object. Other keywords go to `gw.load`.

    The first of the `providers` that this machine has is taken: the CPU's, or CUDA's with its `device_id`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | ModelProto,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **options: Any,
    ) -> None:
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._options = _load_options(self._sess_options, options)
        if providers and "device" not in options:
            self._options["device"] = pick_device(providers, provider_options or ())
        # Other packages read these two attributes.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._fixed_dimensions = dict(getattr(sess_options, "fixed_dimensions", {}))
        self._seeds = None if _seed is None else random.Random(_seed)
        self._load(self._options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Returns the named outputs, or all of them. A feed of None is left out."""
        return self._run(self._model, output_names, _feeds(input_feed), run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding.outputs:
            raise InputError(f"{self._name}: no output is bound. Call bind_output first.")
        model, gpu = self._for_bindings
        iobinding.deliver(
            self._run(model, list(iobinding.outputs), _feeds(iobinding.inputs, gpu), run_options)
        )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs in a new thread, which calls `callback(outputs, user_data, error)`. No error is ""."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # The caller would otherwise wait for ever.
                outputs, message = [], str(error) or repr(error)
            callback(outputs, user_data, message)

        threading.Thread(target=copy_context().run, args=[work]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def get_inputs(self) -> list[NodeArg]:
        return self._node_args(self._model.planner.signature.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._node_args(self._model.planner.signature.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._node_args(self._model.planner.signature.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return deepcopy(self._description.metadata)

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(providers_of(self._settings.device))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return providers_of(self._settings.device)

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again, if these providers mean another device."""
        device = pick_device(providers or (), provider_options or ())
        if providers_of(device) != self.get_provider_options():
            self._load(self._options | {"device": device})

    def enable_fallback(self) -> None:
        """Does nothing: a run that fails on one device is never repeated on another."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        if getattr(self._sess_options, "enable_profiling", False):
            raise UnsupportedError(
                "Glasswork does not write ONNX Runtime's profiles. Set GLASSWORK_TRACE=run.gwtrace instead, "
                "and open that with `glasswork view`."
            )
        return ""

    def _run(
        self, model: Model, output_names: Sequence[str] | None, feeds: Mapping[str, Any], run_options: Any
    ) -> list[Any]:
        if run_options is not None and getattr(run_options, "terminate", False):
            raise Error(f"{self._name}: the run was stopped, since its options have `terminate` set.")
        for name in output_names or ():
            if name not in self._outputs:
                known = f"Its outputs are {listing(map(repr, self._outputs))}."
                advice = suggestion(str(name), self._outputs)
                raise InputError(f"{self._name}: there is no output {name!r}. {known}{advice}")
        seed = self._seeds.getrandbits(_SEED_BITS) if self._seeds else None
        outputs = model.run(feeds, seed=seed)
        return [outputs[name] for name in output_names or outputs]

    def _load(self, options: dict[str, Any]) -> None:
        model: Any = self._model_bytes if self._model_path is None else self._model_path
        self._model = glasswork.load(model, **options)
        self._settings = resolve({name: value for name, value in options.items() if name in SPECS})
        self._name = self._model.planner.inputs.model
        self._outputs = dict.fromkeys(port.name for port in self._model.outputs)
        self._for_bindings = _leaving_results_on_cuda(self._model)

    @cached_property
    def _description(self) -> ModelDescription:
        return describe(self._model.planner.source, Cache(self._settings.cache_folder()))

    def _node_args(self, ports: Sequence[Port]) -> list[NodeArg]:
        return [self._description.node_arg(port, self._fixed_dimensions) for port in ports]


def _load_options(sess_options: object, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keywords for `gw.load`. ONNX Runtime ignores unknown ones, so those only get a warning."""
    if path := getattr(sess_options, "optimized_model_filepath", ""):
        warn(
            f"Glasswork writes no optimised model to {path!r}. Leave "
            "`optimized_model_filepath` unset: compiled code is kept in the cache."
        )
    known = [*SPECS, "shapes"]
    for name in keywords:
        if name not in (*known, *_IGNORED_KEYWORDS):
            warn(f"InferenceSession ignores the unknown keyword {name!r}.{suggestion(name, known)}")
    options = {name: value for name, value in keywords.items() if name in known}
    if (threads := getattr(sess_options, "intra_op_num_threads", 0)) and threads > 0:
        options.setdefault("threads", threads)
    return options


def _leaving_results_on_cuda(model: Model) -> tuple[Model, Gpu | None]:
    """Returns a model that takes and gives arrays on its CUDA device, with that device, where that can be."""
    planner = model.planner
    gpu = planner.engine.place.gpu if isinstance(planner, Planner) else None
    has_formats = any(port.format for port in planner.signature.outputs)  # Only the host has their types.
    if isinstance(planner, Planner) and gpu and gpu.name.startswith("cuda") and not has_formats:
        return Model(planner.resident()), gpu
    return model, None


def _feeds(input_feed: Mapping[str, Any], gpu: Gpu | None = None) -> Mapping[str, Any]:
    if not isinstance(input_feed, Mapping):
        return input_feed  # The model says what is wrong with it.
    values = ((name, x.contents(gpu) if isinstance(x, OrtValue) else x) for name, x in input_feed.items())
    return {name: value for name, value in values if value is not None}
