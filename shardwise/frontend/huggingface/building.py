"""Builds a Hugging Face model from its config, with the classes that transformers ships."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial
from inspect import signature
from operator import index
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shardwise import dtypes
from shardwise.errors import ShardingError
from shardwise.frontend.huggingface.completing import advice, completed
from shardwise.frontend.modules import summary

DEFAULT_BATCH = 8
DEFAULT_SEQ = 512
_SIZE_LIMIT = 2**28
_DEFAULT_IMAGE_SIZE = 224
_DEFAULT_SAMPLES = 16000
# For a config that names no class: the first of these that has one for it.
_TASKS = (
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING",
    "MODEL_FOR_MASKED_LM_MAPPING",
    "MODEL_FOR_CAUSAL_LM_MAPPING",
    "MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING",
    "MODEL_MAPPING",
)
_LABEL_PER_TOKEN = ("ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForConditionalGeneration")
_LABEL_PER_EXAMPLE = ("ForSequenceClassification", "ForImageClassification")


def load_config(name: str | PathLike[str], revision: str | None = None) -> Any:
    """Read a config from a folder, a JSON file or the hub. Its repository's code is never run."""
    import transformers

    name = fspath(name)
    if Path(name).is_dir() and not Path(name, "config.json").is_file():
        raise ShardingError(f"{name}: the folder has no config.json")
    try:
        with quiet(), _in_plain_utf8(name) as readable:
            return transformers.AutoConfig.from_pretrained(
                readable, revision=revision, trust_remote_code=False
            )
    except Exception as error:  # each config class has checks of its own
        if "trust_remote_code" in str(error):
            raise ShardingError(
                f"{name}: the model needs code from its own repository, which shardwise never "
                "runs; if you trust it, export the model with torch.export and plan the .pt2 file"
            ) from None
        what = "its config" if Path(name).exists() else "it as a file, a folder or a hub name"
        what += f" at revision {revision!r}" * bool(revision)
        raise ShardingError(f"{name}: cannot read {what}: {summary(error)}") from error


@contextmanager
def _in_plain_utf8(name: str) -> Iterator[str]:
    """The name, or a copy of a config that a Windows editor saved, which transformers refuses."""
    path = Path(name, "config.json") if Path(name).is_dir() else Path(name)
    content = path.read_bytes() if path.is_file() else b""
    if (encoding := json.detect_encoding(content)) == "utf-8":
        yield name
        return
    with TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(content.decode(encoding), encoding="utf-8")
        yield folder


def build_model(config: Any, *, dtype: str | None = None, train: bool = False) -> Any:
    """A model with fresh weights, on the default device. The config is left unchanged."""
    import torch

    model_class = _model_class(config)
    config, stated = deepcopy(config), config.dtype
    if model_class.config_class is type(text_config(config)):  # a larger model's language model
        config = text_config(config)
    for part in (config, text_config(config)):
        part.use_cache = False
        # LayerDrop skips layers at random, and a plan must fit the step that runs them all.
        part.update({name: 0.0 for name in vars(part) if name.endswith("layerdrop")})
    config.return_dict = True
    if dtype is not None and not dtypes.is_floating(dtypes.canonical(dtype)):
        raise ShardingError(f"dtype is {dtype}, but weights need a floating-point type")
    if dtype is not None and dtypes.bits(dtypes.canonical(dtype)) < 16:
        raise ShardingError(
            f"dtype is {dtype}, in which no model computes; give one of 16 bits or more. "
            "A plan can also store the weights in float8_e4m3fn, float8_e5m2 or float4_e2m1fn"
        )
    default = stated or config.dtype or torch.float32
    chosen = getattr(torch, dtypes.canonical(dtype)) if dtype else default
    if chosen.itemsize < 2:  # a config that states the type of its quantized weights
        chosen = torch.bfloat16
    try:
        with quiet():
            model = _built(model_class, config, chosen)
    except ModuleNotFoundError:
        raise
    except Exception as error:
        raise ShardingError(
            f"transformers cannot build {model_class.__name__} from the config: {summary(error)}"
            + advice(config, error)
        ) from error
    return model.train(train)


def text_config(config: Any) -> Any:
    """The part of a config that is about tokens, which may be all of it."""
    try:
        return config.get_text_config()
    except ValueError:  # it has several
        return config.get_text_config(decoder=True)


def _built(model_class: Any, config: Any, dtype: Any) -> Any:
    try:
        return _with_shipped_kernels(model_class, config, dtype)
    except (TypeError, KeyError, AssertionError) as error:
        if (complete := completed(config, error)) is None:
            raise
    return _with_shipped_kernels(model_class, complete, dtype)


def _with_shipped_kernels(model_class: Any, config: Any, dtype: Any) -> Any:
    """They are named here, because a config may name a kernel on the hub, which is code."""
    build = partial(model_class._from_config, dtype=dtype, experts_implementation=None)
    if model_class._supports_sdpa:
        with suppress(ValueError):  # a part of the model, such as its decoder, lacks it
            return build(deepcopy(config), attn_implementation="sdpa")
    return build(config, attn_implementation="eager")


def _model_class(config: Any) -> Any:
    import transformers

    if not isinstance(config, transformers.PretrainedConfig):
        raise TypeError(
            f"config is a {type(config).__name__}, but it must be a transformers config or a path"
        )
    for name in config.architectures or ():
        named = getattr(transformers, str(name), None)
        is_model = isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)
        if is_model and getattr(named, "config_class", None) is type(config):
            return named
    for task in _TASKS:
        found = getattr(transformers, task).get(type(config), None)
        if found is not None:
            return found[0] if isinstance(found, tuple) else found
    raise ShardingError(f"transformers has no model for a config of type {config.model_type!r}")


def example_inputs(
    model: Any, *, batch: int | None = None, seq: int | None = None, labels: bool = False
) -> dict[str, Any]:
    """Random keyword arguments for a model. With `labels`, those that make it give its loss."""
    import torch

    check_sizes({"batch": batch, "seq": seq})
    config, text, kind = model.config, text_config(model.config), model.main_input_name
    batch = batch or DEFAULT_BATCH
    positions = getattr(text, "max_target_positions", None)
    positions = positions or getattr(text, "max_position_embeddings", None) or DEFAULT_SEQ
    if config.model_type == "prophetnet":  # its last positions are for the tokens that it predicts
        positions -= config.ngram
    tokens = (batch, seq or min(DEFAULT_SEQ, positions if positions > 0 else DEFAULT_SEQ))

    if kind == "input_ids":
        inputs = {kind: torch.randint(text.vocab_size, tokens)}
    else:
        if seq is not None and kind == "pixel_values" and not config.is_encoder_decoder:
            raise ShardingError(
                f"{type(model).__name__} takes images, so it has no seq; leave it out"
            )
        inputs = {kind: torch.randn(batch, *_signal_shape(model, seq), dtype=model.dtype)}
    accepted = signature(model.forward).parameters
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = torch.randint(text.vocab_size, tokens)
    if labels and "labels" in accepted:
        task = type(model).__name__
        is_one_of_many = config.num_labels > 1 and "multi" not in (config.problem_type or "")
        if task.endswith(_LABEL_PER_TOKEN):
            inputs["labels"] = torch.randint(text.vocab_size, tokens)
        elif task.endswith("ForTokenClassification"):
            inputs["labels"] = torch.randint(config.num_labels, tokens)
        elif task.endswith(_LABEL_PER_EXAMPLE) and is_one_of_many:
            inputs["labels"] = torch.randint(config.num_labels, (batch,))
    return inputs


def check_sizes(sizes: Mapping[str, int | None]) -> None:
    for name, size in sizes.items():
        if size is not None and not 1 <= index(size) < _SIZE_LIMIT:
            raise ShardingError(f"{name} is {size}, but it must be at least 1 and below 2**28")


def _signal_shape(model: Any, seq: int | None) -> tuple[int, ...]:
    """The shape of one image or sound."""
    config = model.config
    if model.main_input_name == "pixel_values":
        config = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        size = getattr(config, "image_size", None) or _DEFAULT_IMAGE_SIZE
        return getattr(config, "num_channels", 3), *(
            (size, size) if isinstance(size, int) else size
        )
    if model.main_input_name == "input_values":
        return (seq or _DEFAULT_SAMPLES,)
    if model.main_input_name == "input_features" and hasattr(config, "num_mel_bins"):
        return config.num_mel_bins, 2 * config.max_source_positions
    raise ShardingError(
        f"{type(model).__name__} takes {model.main_input_name}, whose shape its config does not "
        "tell; export it with torch.export for inputs of your own, and plan the .pt2 file"
    )


def config_data(model: Any) -> dict[str, Any]:
    """The config with its defaults, as JSON holds it. It leaves out paths and lists of labels."""
    data = json.loads(json.dumps(model.config.to_dict(), default=str, skipkeys=True))
    return {k: v for k, v in data.items() if k[:1] != "_" and k not in ("id2label", "label2id")}


def tensor_parallel_plan(model: Any) -> dict[str, str]:
    """The model's own style for each pattern of modules. Empty if it has no plan."""
    if not getattr(text_config(model.config), "base_model_tp_plan", None):
        return {}
    return dict(model.tp_plan or {})


def expert_parallel_plan(model: Any) -> dict[str, str]:
    """Likewise for its experts."""
    return dict(getattr(model, "ep_plan", None) or {})


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' advice on weights and generation, which a plan has no use for."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity(max(level, logging.ERROR))
    try:
        yield
    finally:
        logging.set_verbosity(level)
