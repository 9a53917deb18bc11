"""scalebench's models and precisions in PyTorch, under the same parameter names."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock, Bottleneck

AUTOCAST_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
PRECISIONS = ("fp32", "tf32", *AUTOCAST_TYPES)


class CifarResNet(nn.Module):
    """Three stages of torchvision's basic blocks, with projection shortcuts."""

    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = self.stage(16, 1, blocks)
        self.layer2 = self.stage(32, 2, blocks)
        self.layer3 = self.stage(64, 2, blocks)
        self.fc = nn.Linear(64, 10)

    @staticmethod
    def stage(width: int, stride: int, blocks: int) -> nn.Sequential:
        projection = None
        if stride > 1:
            shrink = nn.Conv2d(width // stride, width, 1, stride, bias=False)
            projection = nn.Sequential(shrink, nn.BatchNorm2d(width))
        first = BasicBlock(width // stride, width, stride, projection)
        return nn.Sequential(first, *(BasicBlock(width, width) for _ in range(blocks - 1)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = torch.relu(self.bn1(self.conv1(x)))
        return self.fc(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


def v1_resnet(name: str) -> nn.Module:
    model = torchvision.models.get_model(name.removesuffix("_v1"))
    for block in model.modules():
        if isinstance(block, Bottleneck):
            block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
    return model


def inception4(_: str) -> nn.Module:
    import timm  # only this model needs it

    return timm.create_model("inception_v4")


def without_heads(name: str) -> nn.Module:
    return torchvision.models.get_model(name, aux_logits=False, init_weights=False)


def without_adaptive_pool(name: str) -> nn.Module:
    """At the usual image size that pool only copies, and would slow the peer."""
    model = torchvision.models.get_model(name)
    model.avgpool = nn.Identity()
    return model


def efficientnet(name: str) -> nn.Module:
    return torchvision.models.get_model(name, stochastic_depth_prob=0.0)


def convnext(name: str) -> nn.Module:
    model = torchvision.models.get_model(name, stochastic_depth_prob=0.0, layer_scale=0.1)
    for layer in model.modules():
        if isinstance(layer, nn.GELU):
            layer.approximate = "tanh"
    return model


# The image size and the maker of each model.
MODELS: dict[str, tuple[int, Callable[[str], nn.Module]]] = {
    **{f"resnet{n}": (224, torchvision.models.get_model) for n in (18, 34, 50, 101, 152)},
    **{f"resnet{n}_v1": (224, v1_resnet) for n in (50, 101, 152)},
    "resnet20": (32, lambda _: CifarResNet(3)),
    "resnet56": (32, lambda _: CifarResNet(9)),
    "resnet110": (32, lambda _: CifarResNet(18)),
    "inception3": (299, lambda _: without_heads("inception_v3")),
    "inception4": (299, inception4),
    "googlenet": (224, without_heads),
    "alexnet": (227, without_adaptive_pool),
    "vgg16": (224, without_adaptive_pool),
    "vgg19": (224, without_adaptive_pool),
    "resnext50_32x4d": (224, torchvision.models.get_model),
    "mobilenet_v2": (224, torchvision.models.get_model),
    "efficientnet_b0": (224, efficientnet),
    "convnext_tiny": (224, convnext),
}


def make_model(name: str) -> nn.Module:
    return MODELS[name][1](name).train()


def memory_format(precision: str) -> torch.memory_format:
    """Channels-last always wins on tensor cores, and loses for the ResNets without them."""
    return torch.contiguous_format if precision == "fp32" else torch.channels_last


def arithmetic(precision: str, device: str) -> contextlib.AbstractContextManager[Any]:
    """Sets whether TF32 is allowed from now on, and gives the forward pass's context."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    if precision not in AUTOCAST_TYPES:
        return contextlib.nullcontext()
    return torch.autocast(device, AUTOCAST_TYPES[precision], cache_enabled=False)
