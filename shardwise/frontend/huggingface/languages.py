"""X-MOD sends each example to its language's adapter, in batches whose sizes depend on the data."""

from types import MethodType
from typing import Any


def use_default_language(model: Any) -> None:
    """As the model does when it is given no `lang_ids`. Its adapters are all of one size."""
    config = model.config
    if config.model_type != "xmod":
        return
    language = config.default_language = config.default_language or config.languages[0]
    for part in model.modules():
        if hasattr(part, "lang_adapter"):
            part.language = language
            part.lang_adapter = MethodType(_adapted, part)


def _adapted(self: Any, lang_ids: Any, x: Any) -> Any:
    norm = self.adapter_layer_norm or (self.adapter_reuse_layer_norm and self.LayerNorm)
    normed = norm(x) if norm else x
    residual = normed if self.ln_before_adapter else x
    return self.dropout(self.adapter_modules[self.language](normed)) + residual
