"""Hugging Face classifiers of images and text, with the processors that they bring."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from PIL import Image
from torch import nn

from layerproof.data import Inputs, Raw, to_pil
from layerproof.errors import LayerproofError, ModelError, describe
from layerproof.models._torch import TorchModel

TIMM = (
    "hf: does not load timm models; write a function that returns "
    "timm.create_model(NAME, pretrained=True), and name it as file.py:factory"
)


class HubModel(TorchModel):
    """A transformers model. Its processor loads when text or images first arrive."""

    def __init__(self, module: Any, name: str | None = None) -> None:
        super().__init__(module, name)
        config: Any = self.module.config
        self._config = config
        self._processor: Any = None
        self.processor = self._process
        self.takes_text = self.module.main_input_name == "input_ids"
        names = tuple(str(config.id2label[index]) for index in sorted(config.id2label))
        if len(names) > 1 and not all(name.startswith("LABEL_") for name in names):
            self.class_names = names

    def examples(self) -> list[Raw]:
        return [["An example."] * 2 if self.takes_text else [Image.new("RGB", (256, 256))] * 2]

    def input_names(self, count: int) -> list[str]:
        return [str(self.module.main_input_name)] if count == 1 else super().input_names(count)

    def _process(self, raw: Raw) -> Inputs:
        if self._processor is None:
            self._processor = self._load_processor()
        if not self.takes_text:
            images = [image.convert("RGB") for image in to_pil(raw)]
            pixels: torch.Tensor = self._processor(images, return_tensors="pt")["pixel_values"]
            return pixels
        encoded = self._processor(raw, padding=True, truncation=True)
        return {key: torch.tensor(value) for key, value in encoded.items()}

    def _load_processor(self) -> Any:
        source = self._config.name_or_path
        with _loading(f"the processor of {self.name}") as transformers:
            auto = (
                transformers.AutoTokenizer if self.takes_text else transformers.AutoImageProcessor
            )
            processor = auto.from_pretrained(source, trust_remote_code=False)
        if self.takes_text:
            self._adapt_tokenizer(processor)
        return processor

    def _adapt_tokenizer(self, tokenizer: Any) -> None:
        """Pad and truncate so that a text has the same logits in any batch, however long it is."""
        config = self._config
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ModelError(f"{config.name_or_path} holds no tokenizer; save it beside the model")
        if tokenizer.pad_token is None:
            if getattr(config, "pad_token_id", None) is None:
                raise ModelError(
                    f"{self.name} has no padding token; set pad_token_id in its config.json"
                )
            tokenizer.pad_token_id = config.pad_token_id
        # Padding in front would shift the positions. Only XLNet reads the last one, padded or not.
        tokenizer.padding_side = "left" if config.model_type == "xlnet" else "right"
        limit = getattr(config, "max_position_embeddings", 512)
        for path, table in self._named.items():
            # RoBERTa's positions start after the padding index.
            if path.endswith("position_embeddings") and isinstance(table, nn.Embedding):
                limit -= 0 if table.padding_idx is None else table.padding_idx + 1
        if limit > 0:
            tokenizer.model_max_length = min(tokenizer.model_max_length, limit)


def load_hub_model(source: str) -> HubModel:
    """A classifier from a hub name or a folder. Code that comes with it is never run."""
    name = f"hf:{source}"
    if source.startswith("timm/"):
        raise ModelError(f"{name}: {TIMM}")
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        images = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        auto = getattr(
            transformers, f"AutoModelFor{'Image' if images else 'Sequence'}Classification"
        )
        module, report = auto.from_pretrained(
            source, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    if missing := sorted(k for k in report["missing_keys"] if "num_batches_tracked" not in k):
        raise ModelError(f"{name} is not a trained classifier: it has no weights for {missing[0]}")
    return HubModel(module, name)


@contextmanager
def _loading(what: str) -> Iterator[Any]:
    try:
        import transformers
    except ImportError as error:
        raise ModelError('hf: models need transformers: pip install ".[hf]"') from error
    try:
        yield transformers
    except LayerproofError:
        raise
    except Exception as error:
        raise ModelError(f"cannot load {what}: {describe(error)}") from error
