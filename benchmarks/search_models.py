"""The models that the search is measured on, each at a real size and at one small enough to run."""

import math
from typing import NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional

from shardwise.frontend import from_config, from_module


class Attention(nn.Module):
    """Its layers have Llama's names, so the shipped layouts fit it."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(width, width) for _ in range(4)
        )

    def forward(self, x):
        layers = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (layer(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for layer in layers)
        mixed = functional.scaled_dot_product_attention(q, k, v)
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class DiffusionBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.attn, self.modulation = Attention(width, heads), nn.Linear(width, 6 * width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)

    def forward(self, x, condition):
        parts = self.modulation(functional.silu(condition))[:, None].chunk(6, dim=2)
        x = x + parts[2] * self.attn(self.norm(x) * (1 + parts[1]) + parts[0])
        hidden = self.fc1(self.norm(x) * (1 + parts[4]) + parts[3])
        return x + parts[5] * self.fc2(functional.gelu(hidden))


class DiffusionTransformer(nn.Module):
    """Patches of a latent image, under norms that the time step modulates."""

    def __init__(self, width, heads, layers):
        super().__init__()
        self.patches, self.time = nn.Conv2d(4, width, 2, 2), nn.Linear(32, width)
        self.blocks = nn.ModuleList(DiffusionBlock(width, heads) for _ in range(layers))
        self.out = nn.Linear(width, 16)

    def forward(self, image, time, noise):
        x, condition = self.patches(image).flatten(2).transpose(1, 2), self.time(time)
        for block in self.blocks:
            x = block(x, condition)
        predicted = functional.pixel_shuffle(
            self.out(x).transpose(1, 2).unflatten(2, (math.isqrt(x.shape[1]), -1)), 2
        )
        return {"loss": functional.mse_loss(predicted, noise)}


class Residual(nn.Module):
    def __init__(self, before, after, time, heads):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(8, before), nn.Conv2d(before, after, 3, padding=1)
        self.norm2, self.conv2 = nn.GroupNorm(8, after), nn.Conv2d(after, after, 3, padding=1)
        self.time = nn.Linear(time, after)
        self.skip = nn.Conv2d(before, after, 1) if before != after else nn.Identity()
        self.attn = Attention(after, heads) if heads else None

    def forward(self, x, time):
        hidden = self.conv1(functional.silu(self.norm1(x))) + self.time(time)[:, :, None, None]
        x = self.skip(x) + self.conv2(functional.silu(self.norm2(hidden)))
        if self.attn is None:
            return x
        return x + self.attn(x.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(x.shape)


class UNet(nn.Module):
    """Residual convolutions at several scales, with skips and with attention at the coarsest."""

    def __init__(self, widths, heads):
        super().__init__()
        time = 4 * widths[0]
        self.time, self.first = nn.Linear(32, time), nn.Conv2d(4, widths[0], 3, padding=1)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for before, after in zip([widths[0], *widths], widths):
            own = heads * (after == widths[-1])
            self.down.append(Residual(before, after, time, own))
            self.up.insert(0, Residual(2 * after, before, time, own))
        self.middle = Residual(widths[-1], widths[-1], time, heads)
        self.last = nn.Conv2d(widths[0], 4, 3, padding=1)

    def forward(self, image, time, noise):
        x, time, skips = self.first(image), functional.silu(self.time(time)), []
        for block in self.down:
            skips.append(block(x, time))
            x = functional.avg_pool2d(skips[-1], 2)
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return {"loss": functional.mse_loss(self.last(x), noise)}


class Nameless(nn.Module):
    """A GPT whose layers are only numbered: of each block, 1 to 3 are q, k and v."""

    def __init__(self, width, heads, layers, vocabulary):
        super().__init__()
        self.heads = heads

        def block():
            attention = [nn.LayerNorm(width), *(nn.Linear(width, width) for _ in range(4))]
            up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
            return nn.ModuleDict(
                {f"m{at}": m for at, m in enumerate([*attention, nn.LayerNorm(width), up, down])}
            )

        self.a = nn.Embedding(vocabulary, width)
        self.b = nn.ModuleList(block() for _ in range(layers))
        self.c = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens, labels):
        x = self.a(tokens)
        for block in self.b:
            m = list(block.values())
            normed = m[0](x)
            q, k, v = (f(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for f in m[1:4])
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + m[4](mixed.transpose(1, 2).flatten(2))
            x = x + m[7](functional.gelu(m[6](m[5](x))))
        logits = self.c(x).flatten(0, 1).float()
        return {"loss": functional.cross_entropy(logits, labels.flatten())}


def _decoder(width, inner, heads, groups, layers, vocabulary):
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": groups,
        "num_hidden_layers": layers,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
    }


def _t5(width, inner, heads, layers, vocabulary):
    sizes = {"d_model": width, "d_ff": inner, "d_kv": width // heads, "num_heads": heads}
    return transformers.T5Config(**sizes, num_layers=layers, vocab_size=vocabulary, dropout_rate=0)


def _vit(width, inner, heads, layers, image, patch):
    sizes = {"hidden_size": width, "intermediate_size": inner, "num_attention_heads": heads}
    return transformers.ViTConfig(
        **sizes, num_hidden_layers=layers, image_size=image, patch_size=patch, num_labels=1000
    )


class _Configured(NamedTuple):
    config: transformers.PretrainedConfig
    batch: int
    seq: int | None = None

    def __call__(self, dtype):
        return from_config(self.config, batch=self.batch, seq=self.seq, dtype=dtype, train=True)


def _denoising(kind, *sizes, batch, side):
    def graph(dtype):
        with torch.device("meta"):
            module = kind(*sizes).to(getattr(torch, dtype))
            shapes = (batch, 4, side, side), (batch, 32), (batch, 4, side, side)
            inputs = [torch.empty(shape, dtype=getattr(torch, dtype)) for shape in shapes]
            return from_module(module, tuple(inputs))

    return graph


def _nameless(*sizes, batch, seq):
    def graph(dtype):
        with torch.device("meta"):
            inputs = [torch.empty(batch, seq, dtype=torch.int64) for _ in range(2)]
            return from_module(Nameless(*sizes).to(getattr(torch, dtype)), tuple(inputs))

    return graph


def _llama(*sizes):
    return transformers.LlamaConfig(**_decoder(*sizes))


def _mixtral(*sizes):
    return transformers.MixtralConfig(**_decoder(*sizes), num_local_experts=8)


_MODELS = {
    "llama": (
        _Configured(_llama(4096, 14336, 32, 8, 32, 128256), 8, 2048),
        _Configured(_llama(32, 64, 4, 2, 3, 96), 4, 8),
    ),
    "mixtral": (
        _Configured(_mixtral(4096, 14336, 32, 8, 32, 32000), 8, 2048),
        _Configured(_mixtral(32, 64, 4, 2, 2, 96), 4, 8),
    ),
    "t5": (
        _Configured(_t5(2048, 5120, 32, 24, 32128), 32, 512),
        _Configured(_t5(32, 64, 4, 3, 96), 4, 8),
    ),
    "vit": (
        _Configured(_vit(1280, 5120, 16, 32, 224, 14), 64),
        _Configured(_vit(32, 64, 4, 3, 16, 4), 4),
    ),
    "dit": (
        _denoising(DiffusionTransformer, 1152, 16, 28, batch=32, side=64),
        _denoising(DiffusionTransformer, 32, 4, 3, batch=4, side=8),
    ),
    "unet": (
        _denoising(UNet, (320, 640, 1280), 8, batch=32, side=64),
        _denoising(UNet, (8, 16), 4, batch=4, side=8),
    ),
    "nameless": (
        _nameless(4096, 32, 32, 51200, batch=1, seq=2048),
        _nameless(64, 8, 3, 96, batch=1, seq=16),
    ),
}


def graph_of(name, small=False):
    return _MODELS[name][small]("float32" if small else "bfloat16")


def saved_small(name, folder):
    """Saves the small model, and gives the arguments by which `shardwise run` takes it."""
    model, path = _MODELS[name][True], folder / name
    if not isinstance(model, _Configured):
        graph_of(name, small=True).save(path.with_suffix(".json"))
        return [str(path.with_suffix(".json"))]
    model.config.save_pretrained(path)
    return [str(path), f"--batch={model.batch}", *[f"--seq={model.seq}"] * bool(model.seq)]
