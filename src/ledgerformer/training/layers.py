"""What is done to a network's layers while it trains, from outside: compiling them, and recomputing them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ledgerformer.nn.blocks import Block


@contextmanager
def adapted(network: nn.Module, recompute: bool, compile: bool) -> Iterator[None]:
    """With `recompute`, a layer keeps only its input, and runs again for its gradient.

    `compile` takes a layer's row-wise halves, where fusing saves memory traffic, and whose only changing
    size is their rows. Attention is fused already, and its shapes change with every batch.
    """
    changes: dict[str, Callable[[Any], Any]] = (
        {"forward": lambda own: partial(_recomputed, own)} if recompute else {}
    )
    changes |= dict.fromkeys(("project", "finish") if compile else (), partial(torch.compile, dynamic=True))
    with ExitStack() as stack:
        for block in (module for module in network.modules() if isinstance(module, Block)):
            for name, change in changes.items():
                setattr(block, name, change(getattr(block, name)))
                stack.callback(delattr, block, name)
        yield


def _recomputed(forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **named)
    # Torch rewinds only its global generators, and dropout here draws from the step's own.
    noise = next((own for own in (*arguments, *named.values()) if isinstance(own, torch.Generator)), None)
    replay: AbstractContextManager[None] = _rewound(noise, noise.get_state()) if noise else nullcontext()
    return checkpoint(
        forward,
        *arguments,
        use_reentrant=False,
        preserve_rng_state=False,
        context_fn=lambda: (nullcontext(), replay),
        **named,
    )


@contextmanager
def _rewound(noise: torch.Generator, state: torch.Tensor) -> Iterator[None]:
    now = noise.get_state()
    noise.set_state(state)
    try:
        yield
    finally:
        noise.set_state(now)
