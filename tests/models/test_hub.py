import pytest
import transformers
from models import zoo
from torch.testing import assert_close

import layerproof as lp
from layerproof.data import to_pil
from layerproof.errors import LayerproofError, ModelError
from layerproof.models import load_model

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXT = ["a b c d e f g", "b a", "h h c", "d", "e f a a", "g c"]
PIXELS = (zoo.randn(6, 20, 24, 3).sigmoid() * 255).byte()


def saved(name, folder, **options):
    model = zoo.hub(name)
    model.save_pretrained(folder)
    if model.main_input_name == "input_ids":
        vocabulary = {word: at for at, word in enumerate(WORDS)}
        processor = transformers.BertTokenizer(vocab=vocabulary, **options)
    else:
        processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", ["bert", "roberta", "distilbert", "gpt2"])
def test_text(name, side, tmp_path):
    model, tokenizer = saved(name, tmp_path, padding_side=side)
    guard = zoo.fit(f"hf:{tmp_path}", TEXT, method="dissector")
    assert guard.classes.names == ("cat", "dog", "eel")
    alone, together = guard(TEXT[1]), guard(TEXT)
    assert_close(alone.logits, model(**tokenizer(TEXT[1], return_tensors="pt")).logits)
    assert_close(alone.logits[0], together.logits[1])
    assert_close(alone.profile[0], together.profile[1], atol=1e-3, rtol=1e-3)
    assert_close(guard("a " * 50).logits, guard("a " * 60).logits)
    guard.save(tmp_path / "guard")
    assert_close(lp.Guard.load(tmp_path / "guard", f"hf:{tmp_path}")(TEXT).score, together.score)


def test_a_decoder_without_a_padding_token(tmp_path):
    model, _ = saved("gpt2", tmp_path, pad_token=None, eos_token="[PAD]")
    guard = zoo.fit(f"hf:{tmp_path}", TEXT)
    assert_close(guard(TEXT).logits[1], guard(TEXT[1]).logits[0])
    model.config.pad_token_id = None
    model.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="no padding token"):
        zoo.fit(f"hf:{tmp_path}", TEXT)


@pytest.mark.parametrize("name", ["bert", "distilbert", "gpt2"])
def test_text_stages_lie_between_attention_and_feed_forward_blocks(name):
    ids = zoo.sentences()
    stages = zoo.stages(zoo.hub(name), {"input_ids": ids, "attention_mask": (ids != 0).long()})
    assert list(stages.values())[:4] == [(8, 9)] * 4
    assert {shape[0] for shape in stages.values()} == {8}


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("vit", [(8, 4, 4), (8, 17), (8, 17), (8, 17), (8,)]),
        ("swin", [(6, 8, 8), (6, 64), (24, 16), (12, 16), (12, 16), (12,)]),
        ("convnext", [(6, 8, 8), (6, 8, 8), (10, 4, 4), (10, 4, 4)]),
    ],
)
def test_images(name, shapes, tmp_path):
    model, processor = saved(name, tmp_path)
    prepared = processor(to_pil(PIXELS), return_tensors="pt").pixel_values
    assert list(zoo.stages(model, prepared).values()) == shapes
    guard = zoo.fit(f"hf:{tmp_path}", PIXELS, method="dissector")
    assert_close(guard(PIXELS).logits, model(prepared).logits)
    assert_close(guard(prepared).profile, guard(to_pil(PIXELS)).profile)
    with pytest.raises(LayerproofError, match="text"):
        guard(TEXT)


def test_incomplete_folders(tmp_path):
    with pytest.raises(ModelError, match="cannot load"):
        load_model(f"hf:{tmp_path}")
    zoo.hub("bert").save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="tokenizer"):
        zoo.fit(f"hf:{tmp_path}", TEXT)
    zoo.hub("bert").bert.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="not a trained classifier"):
        load_model(f"hf:{tmp_path}")
