"""The base of everything that fitting learns."""

from torch import Tensor, nn


class Fitted(nn.Module):
    """Named tensors, rebuilt from a file as `cls(**tensors)`."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.detach().contiguous())
