"""Imports a Hugging Face config, for one batch and sequence size or for many."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwise.errors import ShardingError
from shardwise.frontend import tuning
from shardwise.frontend.cache import store
from shardwise.frontend.cache.keys import key_of
from shardwise.frontend.huggingface import building
from shardwise.frontend.huggingface.completing import advice
from shardwise.frontend.huggingface.languages import use_default_language
from shardwise.frontend.huggingface.quantizing import is_storage_type, quantized_weights
from shardwise.frontend.modules import summary
from shardwise.frontend.symbolic.sizes import BATCH, NO_SIZE, SEQ, Domain, Sizes
from shardwise.frontend.symbolic.trace import Trace
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike, own_ops
from shardwise.plan.warnings import IMPORT_WARNINGS

if TYPE_CHECKING:
    from shardwise.frontend.symbolic.tracing import Example

_Given = Mapping[str, int | None]  # the sizes by name; None asks for the default
_KEYED_PACKAGES = ("torch", "transformers", "peft")


def from_config(
    config: Any,
    *,
    batch: int | None = None,
    seq: int | None = None,
    dtype: str | None = None,
    train: bool = False,
    cache: bool = False,
    registry: RegistryLike | None = None,
    freeze: str | Iterable[str] = (),
    lora: int | None = None,
    revision: str | None = None,
) -> Graph:
    """The graph of a Hugging Face model, built on the meta device.

    `config` is a config object, a folder, a config.json or a hub name. With `train`, dropout is
    on and the graph ends in the model's own loss. With `cache`, the import of a path or a name is
    kept in the user's cache folder, for other batch and sequence sizes too. `registry` is as for
    `from_module`. `freeze` has patterns of parameters or modules that are not trained, `lora` is
    the rank of adapters to train in their place, and `revision` is a hub's branch, tag or commit.
    """
    model = SymbolicModel(
        config,
        dtype=dtype,
        train=train,
        cache=cache,
        registry=registry,
        freeze=freeze,
        lora=lora,
        revision=revision,
    )
    return model._graph({BATCH: batch, SEQ: seq}, is_last=True)


class SymbolicModel:
    """A Hugging Face model whose batch and sequence sizes are left open.

    The arguments are those of `from_config`. The model is traced when a graph is first asked for,
    and again only for sizes at which its code takes other branches.
    """

    def __init__(
        self,
        config: Any,
        *,
        dtype: str | None = None,
        train: bool = False,
        cache: bool = False,
        registry: RegistryLike | None = None,
        freeze: str | Iterable[str] = (),
        lora: int | None = None,
        revision: str | None = None,
    ) -> None:
        self._name = fspath(config) if isinstance(config, str | PathLike) else None
        self._config: Any = deepcopy(config) if self._name is None else None
        if revision is not None and (self._name is None or Path(self._name).exists()):
            raise ShardingError(
                f"{self._name or 'the config'} is not a hub name, so it has no revision "
                f"{revision!r}; leave the option out"
            )
        self._dtype, self._train, self._revision = dtype, train, revision
        self._freeze, self._lora = tuning.patterns_of(freeze), tuning.checked_rank(lora)
        self._registry = None if registry is None else own_ops(registry)
        self._left_out: list[list[str]] = []  # as warnings
        self._uses_cache = cache
        self._key = self._current_key()
        self._traces: list[tuple[Domain, Trace]] = []

    def graph(self, *, batch: int | None = None, seq: int | None = None) -> Graph:
        """The graph that `from_config` gives for these sizes."""
        return self._graph({BATCH: batch, SEQ: seq}, is_last=False)

    def _graph(self, given: _Given, is_last: bool) -> Graph:
        building.check_sizes(given)
        given = {name: size and int(size) for name, size in given.items()}  # from NumPy's, say
        for domain, trace in self._traces:
            if sizes := domain.resolve(given):
                return trace.graph(sizes, self._registry)
        if self._key and (stored := store.find(self._key, given)):
            self._traces.append(stored)
            return self._graph(given, is_last)
        if self._name is not None and self._config is None:
            self._load(self._name)  # before PyTorch, so that a missing extra is named as `hf`
        with building.quiet():
            return self._traced(given, is_last)

    def _current_key(self) -> str | None:
        from shardwise.registry import OPS

        if self._name is None or not self._uses_cache:
            return None
        ops = [*OPS, *(self._registry or ())]
        return key_of(
            self._name,
            self._dtype,
            self._train,
            ops,
            freeze=self._freeze,
            lora=self._lora,
            revision=self._revision,
        )

    def _load(self, name: str) -> None:
        self._config = building.load_config(name, self._revision)
        # The hub's config has only now been fetched, and a file may have changed meanwhile.
        key = self._current_key()
        self._key = key if self._key in (None, key) else None

    def _traced(self, given: _Given, is_last: bool) -> Graph:
        from shardwise.frontend.symbolic.tracing import generalised, trace_fixed

        rebuild = partial(self._example, given)
        try:
            example = rebuild()
        except ShardingError as error:
            self._keep_language_model(error)
            example = rebuild()
        quantized, warned = quantized_weights(example.model, self._config, self._dtype, self._train)
        try:
            program, graph = trace_fixed(example, rebuild, self._registry, quantized)
        except ShardingError as error:
            raise ShardingError(f"{error}{advice(example.model.config, error)}") from error
        graph.metadata["tp_plan"] = building.tensor_parallel_plan(example.model)
        graph.metadata["config"] = building.config_data(example.model)
        if ep_plan := building.expert_parallel_plan(example.model):
            graph.metadata["ep_plan"] = ep_plan
        if noted := [*self._left_out, *[["quantization", message] for message in warned]]:
            graph.metadata[IMPORT_WARNINGS] = noted
        key = self._key if self._key and _is_keyed(example.model) and store.is_writable() else None
        if key or not is_last:
            axes, defaults = self._open_sizes(example.model)
            sizes = {name: size or defaults[name] for name, size in given.items()}
            fixed = Trace(graph.name, deepcopy(graph.metadata), quantized, program)
            trace, guards = generalised(fixed, graph, sizes, axes, rebuild)
            self._traces.append((Domain(guards, defaults), trace))
            if key:
                store.keep(key, *self._traces[-1])
        return graph

    def _keep_language_model(self, error: ShardingError) -> None:
        """Go on without the parts for images or sound, if they need a package that is missing."""
        cause, whole = error.__cause__, self._config
        if not isinstance(cause, ImportError) or building.text_config(whole) is whole:
            raise error
        self._config, self._key = building.text_config(whole), None
        self._config.dtype = whole.dtype or self._config.dtype
        if settings := getattr(whole, "quantization_config", None):
            self._config.quantization_config = settings
        message = f"only the language model is planned and counted: {summary(cause)}"
        self._left_out = [["missing_part", message]]

    def _example(self, given: _Given) -> Example:
        import torch

        from shardwise.frontend.symbolic.tracing import Example

        dtype = None if is_storage_type(self._dtype) else self._dtype
        with torch.device("meta"):
            model = building.build_model(self._config, dtype=dtype, train=self._train)
            use_default_language(model)
            if self._lora:
                tuning.add_adapters(model, self._lora)
            tuning.freeze_in(model, self._freeze)
            model = model.to("meta")  # as `torch.Tensor(size)` ignores the default device
            return Example(model, building.example_inputs(model, labels=self._train, **given))

    def _open_sizes(self, model: Any) -> tuple[dict[str, dict[int, str]], Sizes]:
        """The axes that `batch` and `seq` set in each input, and the defaults of the two."""
        import torch

        with torch.device("meta"):
            usual = building.example_inputs(model, labels=self._train)
        axes = {name: {0: BATCH} for name in usual}
        lengths = set()
        for name, x in usual.items():
            if name == "input_values" or (x.ndim == 2 and not x.is_floating_point()):
                axes[name][1] = SEQ
                lengths.add(x.shape[1])
        seq = lengths.pop() if len(lengths) == 1 else NO_SIZE
        return axes, {BATCH: building.DEFAULT_BATCH, SEQ: seq}


def _is_keyed(model: Any) -> bool:
    """Whether the cache's key covers the model's code, as it would not a backbone from timm."""
    packages = {type(module).__module__.partition(".")[0] for module in model.modules()}
    return packages.issubset(_KEYED_PACKAGES)
