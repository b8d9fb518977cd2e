"""Tiny models of many kinds, and ways to look into them."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence

import layerproof as lp
from layerproof.models import Reader, load_model


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def sentences(rows=6, length=9):
    """Token ids, padded on the right with 0. The first row is full and the second has 3 tokens."""
    ids = torch.randint(1, 20, (rows, length), generator=torch.Generator().manual_seed(1))
    lengths = torch.tensor([length, *(3 + row % 5 for row in range(rows - 1))])
    return ids * (torch.arange(length) < lengths[:, None])


def keep(activations, mask):
    return activations.clone()


def token_mean(activations, mask):
    if activations.ndim == 2:
        return activations.clone()
    return torch.where(mask[:, None], activations, 0).sum(2) / mask.sum(1, keepdim=True)


def reader(model, x, names=None, reducer=keep):
    """A reader of the named layers, or else of every stage."""
    model = load_model(model)
    structure = model.inspect(x)
    layers = structure.stages if names is None else structure.named(names)
    return Reader(model, structure.head, layers, [reducer] * len(layers))


def stages(model, x):
    return {layer.name: layer.shape for layer in load_model(model).inspect(x).stages}


def fit(model, x, **options):
    return lp.Guard.fit(model, x, **{"method": "msp", **options})


class Net(nn.Module):
    """Named parts, and a function of (self, x) that runs them."""

    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.run(self, x)


def mlp(features=5, classes=3):
    hidden = [nn.Linear(features, 8), nn.ReLU(), nn.Linear(8, 6), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(6, classes))


def functional_mlp():
    def run(net, x):
        return net.c(F.dropout(F.relu(net.b(F.relu(net.a(x)))), 0.5, net.training))

    return Net(run, a=nn.Linear(5, 8), b=nn.Linear(8, 6), c=nn.Linear(6, 3))


def cnn(channels=3):
    return nn.Sequential(
        *(nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.5)),
        *(nn.Conv2d(4, 5, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 3)),
    )


def lenet():
    def run(net, x):
        x = F.max_pool2d(F.relu(net.conv1(x)), 2)
        x = F.max_pool2d(F.relu(net.conv2(x)), 2)
        return F.log_softmax(net.fc2(F.relu(net.fc1(x.view(-1, 80)))), 1)

    convolutions = {"conv1": nn.Conv2d(1, 4, 5), "conv2": nn.Conv2d(4, 5, 5)}
    return Net(run, **convolutions, fc1=nn.Linear(80, 7), fc2=nn.Linear(7, 3))


def _pooled(*parts, width):
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))


def resnet():
    def run(block, x):
        out = block.b(block.relu(block.a(x)))
        out += x
        return block.relu(out)

    def block():
        a, b = (nn.Conv2d(4, 4, 3, padding=1) for _ in range(2))
        return Net(run, a=a, b=b, relu=nn.ReLU(inplace=True))

    return _pooled(nn.Conv2d(3, 4, 3), nn.ReLU(), block(), block(), block(), width=4)


def densenet():
    def grow(width):
        conv = nn.Conv2d(width, 2, 3, padding=1)
        return Net(lambda net, x: torch.cat([x, net.conv(x.relu())], 1), conv=conv)

    return _pooled(nn.Conv2d(3, 4, 3), grow(4), grow(6), grow(8), width=10)


def towers():
    def run(net, x):
        return net.head(torch.cat([net.left(x[:, :2]), net.right(x[:, 2:])], 1))

    return Net(run, left=mlp(2)[:4], right=mlp(3)[:4], head=nn.Linear(12, 3))


def signal():
    return nn.Sequential(
        *(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Conv1d(4, 5, 3), nn.ReLU()),
        *(nn.AdaptiveMaxPool1d(1), nn.Flatten(), nn.Linear(5, 3)),
    )


def text_cnn():
    def run(net, ids):
        x = net.embed(ids).transpose(1, 2)
        return net.head(torch.cat([conv(x).relu().amax(2) for conv in net.convs], 1))

    convs = nn.ModuleList(nn.Conv1d(8, 4, size) for size in (2, 3))
    return Net(run, embed=nn.Embedding(20, 8, padding_idx=0), convs=convs, head=nn.Linear(8, 3))


def recurrent(kind=nn.LSTM, batch_first=True, packed=False):
    def run(net, ids):
        x = net.embed(ids if batch_first else ids.T)
        if packed:
            x = pack_padded_sequence(x, (ids != 0).sum(1), batch_first, enforce_sorted=False)
        _, state = net.rnn(x)
        return net.head((state[0] if kind is nn.LSTM else state)[-1])

    rnn = kind(8, 7, batch_first=batch_first)
    return Net(run, embed=nn.Embedding(20, 8, padding_idx=0), rnn=rnn, head=nn.Linear(7, 3))


class Encoder(nn.Module):
    """A transformer that takes an attention mask, or else finds the padding itself."""

    def __init__(self, padding_idx=None, batch_first=True, norm_first=False):
        super().__init__()
        self.embed, self.batch_first = nn.Embedding(20, 8, padding_idx), batch_first
        layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=batch_first, norm_first=norm_first)
        nested = batch_first and not norm_first
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested)
        self.head = nn.Linear(8, 3)

    def forward(self, input_ids, attention_mask=None):
        real = input_ids != 0 if attention_mask is None else attention_mask != 0
        x = self.embed(input_ids if self.batch_first else input_ids.T)
        x = self.encoder(x, src_key_padding_mask=~real)
        x = x if self.batch_first else x.transpose(0, 1)
        return self.head((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))


def hub(name):
    """A transformers classifier with random weights."""
    import transformers

    text = {"vocab_size": 20, "pad_token_id": 0, "max_position_embeddings": 16}
    blocks = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    settings = {
        "bert": {**text, **blocks, "intermediate_size": 12},
        "roberta": {**text, **blocks, "intermediate_size": 12},
        "distilbert": {**text, **blocks, "hidden_dim": 12},
        "gpt2": {**text, **blocks, "bos_token_id": 1, "eos_token_id": 1},
        "vit": {**blocks, "intermediate_size": 12, "image_size": 16, "patch_size": 4},
        "swin": {"image_size": 16, "patch_size": 2, "embed_dim": 6, "depths": [1, 1],
                 "num_heads": [1, 1], "window_size": 2},
        "convnext": {"patch_size": 2, "num_stages": 2, "hidden_sizes": [6, 10], "depths": [1, 1]},
    }[name]  # fmt: skip
    labels = dict(enumerate(("cat", "dog", "eel")))
    config = transformers.AutoConfig.for_model(name, id2label=labels, **settings)
    task = "Sequence" if "vocab_size" in settings else "Image"
    return getattr(transformers, f"AutoModelFor{task}Classification").from_config(config).eval()
