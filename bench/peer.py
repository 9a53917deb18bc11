#!/usr/bin/env python3
"""Times PyTorch at its best on scalebench's training step, and prints one line of JSON.

That is torch.compile, autocast, channels-last, cudnn.benchmark, fused SGD and a static loss scale,
with the whole step captured as one CUDA graph. A transformer has cuDNN's attention, a residual
stream in the storage type, a padded vocabulary, gradient clipping and fused AdamW.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch._inductor import config as inductor_config
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_llama import LLAMA_TOKENS, FastLlama, is_llama, llama_sizes
from torch_models import AUTOCAST_TYPES, MODELS, PRECISIONS, arithmetic, make_model, memory_format
from torch_transformers import IMAGE_SIZE, TOKENS, FastGpt, FastVit, is_transformer, sizes_of
from torchvision.models.resnet import BasicBlock, Bottleneck

FIRST_LOSS_SCALE = 4096.0
ATTENTION_KERNELS = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


def initialise(model: nn.Module) -> float:
    """Starts as scalebench does, since zeros run faster than data. Gives the learning rate."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    for block in model.modules():
        if isinstance(block, BasicBlock | Bottleneck):
            nn.init.constant_(getattr(block, "bn3", block.bn2).weight, 0.1)
    if any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()):
        return 1e-3
    nn.init.normal_(layers[-1].weight, std=0.001)
    return 1e-6


def compile_then_wait() -> Callable[..., Any]:
    """torch.compile's usual backend, which then prints a line and waits for one in return.

    Compiling needs only the CPU. cuDNN and Triton time their kernels in the first step, which must
    therefore have the GPU to itself.
    """
    torch._functorch.config.force_non_lazy_backward_lowering = True
    waited = False

    def backend(*arguments: Any) -> Any:
        nonlocal waited
        compiled = torch._dynamo.lookup_backend("inductor")(*arguments)
        if not waited:
            waited = True
            print("compiled", flush=True)
            input()
        return compiled

    return backend


def overflows(find_gradients: Callable[[], torch.Tensor], model: nn.Module) -> bool:
    find_gradients()
    return not all(parameter.grad.isfinite().all() for parameter in model.parameters())


class Training(NamedTuple):
    model: nn.Module
    optimizer: torch.optim.Optimizer
    draw_batch: Callable[[], tuple[torch.Tensor, torch.Tensor]]


def layout(options: argparse.Namespace) -> torch.memory_format:
    return torch.channels_last if options.channels_last else memory_format(options.precision)


def fixed_images(options: argparse.Namespace, size: int, classes: int) -> Callable[[], Any]:
    device = options.device
    images = torch.randn(options.batch_size, 3, size, size, device=device)
    images = images.to(AUTOCAST_TYPES.get(options.precision), memory_format=layout(options))
    return lambda: (images, torch.randint(classes, (options.batch_size,), device=device))


def cnn_training(options: argparse.Namespace) -> Training:
    model = make_model(options.model).to(memory_format=layout(options))
    optimizer = torch.optim.SGD(
        model.parameters(), initialise(model), momentum=0.9, weight_decay=1e-4, fused=True
    )
    classes = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1].out_features
    return Training(model, optimizer, fixed_images(options, MODELS[options.model][0], classes))


def fresh_tokens(options: argparse.Namespace, length: int, vocabulary: int) -> Callable[[], Any]:
    def draw() -> torch.Tensor:
        return torch.randint(vocabulary, (options.batch_size, length), device=options.device)

    return lambda: (draw(), draw())


def transformer_and_batches(options: argparse.Namespace) -> tuple[nn.Module, Callable[[], Any]]:
    if is_llama(options.model):
        llama, length = llama_sizes(options.model), options.sequence_length or LLAMA_TOKENS
        return FastLlama(llama, length), fresh_tokens(options, length, llama.vocabulary)
    sizes, length = sizes_of(options.model), options.sequence_length or TOKENS
    if sizes.vocab:
        return FastGpt(sizes, length), fresh_tokens(options, length, sizes.vocab)
    return FastVit(sizes), fixed_images(options, IMAGE_SIZE, sizes.classes)


def transformer_training(options: argparse.Namespace) -> Training:
    model, draw_batch = transformer_and_batches(options)
    model.to(memory_format=layout(options))
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-5, (0.9, 0.95), weight_decay=0.1, fused=True, capturable=True
    )
    return Training(model, optimizer, draw_batch)


def make_step(options: argparse.Namespace) -> Callable[[], torch.Tensor]:
    device, precision = options.device, options.precision
    transformer = options.model not in MODELS
    with torch.device(device):
        model, optimizer, draw_batch = (transformer_training if transformer else cnn_training)(
            options
        )
    context = arithmetic(precision, device)

    def find_loss(inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    if layout(options) == torch.contiguous_format:
        # Inductor would go channels-last by itself.
        inductor_config.layout_optimization = False
    backend = compile_then_wait() if options.wait else "inductor"
    if isinstance(model, FastLlama):
        forward = model.compiled_loss(backend)
    else:
        forward = torch.compile(find_loss, backend=backend)

    scale = torch.full((), FIRST_LOSS_SCALE if precision == "fp16" else 1.0, device=device)

    def find_gradients() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        with context, sdpa_kernel(ATTENTION_KERNELS, set_priority=True):
            loss = forward(*draw_batch())
        loss.backward(scale)
        return loss.detach()

    def step() -> torch.Tensor:
        loss = find_gradients()
        if transformer:
            # The fused optimizer divides by grad_scale as it reads, so clipping costs one read.
            norm = nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
            optimizer.grad_scale = torch.maximum(norm, scale)
        optimizer.step()
        return loss

    if precision == "fp16":
        # A static scale must leave room for the later steps' gradients.
        while scale > 1 and overflows(find_gradients, model):
            scale /= 2
        scale /= 4
        optimizer.grad_scale = scale  # fused SGD divides as it reads, so unscaling costs no pass
    return step


def capture(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay


def time_steps(step: Callable[[], torch.Tensor], count: int) -> float:
    """Seconds per step. Reading the last loss waits for them all."""
    start = time.perf_counter()
    losses = [step() for _ in range(count)]
    if not math.isfinite(losses[-1].item()):
        sys.exit("peer.py: the loss is not finite")
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50", help="only a transformer takes settings")
    parser.add_argument("--precision", choices=PRECISIONS, default="fp16")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--sequence-length", type=int, help="of a language model")
    parser.add_argument("--channels-last", action="store_true", help="in fp32 too")
    parser.add_argument("--seconds", type=float, default=2, help="of warm-up, and again of timing")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--wait", action="store_true", help="for a line of input, once compiled")
    options = parser.parse_args()
    if not (options.model in MODELS or is_transformer(options.model) or is_llama(options.model)):
        parser.error(f"unknown model '{options.model}'")
    on_gpu = options.device == "cuda"

    torch.manual_seed(1)
    torch.backends.cudnn.benchmark = True
    if on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    step = make_step(options)
    time_steps(step, 3)
    if on_gpu:
        step = capture(step)
    count = math.ceil(options.seconds / min(time_steps(step, 3) for _ in range(2)))
    time_steps(step, count)
    result = {
        "images_per_sec": options.batch_size / time_steps(step, count),
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30 if on_gpu else None,
        "channels_last": layout(options) == torch.channels_last,
        "torch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
