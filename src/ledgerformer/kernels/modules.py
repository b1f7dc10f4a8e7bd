"""The kernels as parts of a network. They are put in from outside, and give way where they do not suit."""

from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function

from ledgerformer.kernels import layers, short, sums, window
from ledgerformer.kernels.lanes import LANES
from ledgerformer.nn.batch import Bags, Group, Histories
from ledgerformer.nn.blocks import BARRED, HEAD_SIZE, PackedBlock, WindowBlock
from ledgerformer.nn.dense import Dense, suits_tiles
from ledgerformer.nn.read_out import ReadOut
from ledgerformer.nn.timeline import Line

Module = TypeVar("Module", bound=nn.Module)
WIDEST = 128  # past this, the products are most of the work, and oneDNN is as fast
_DISTANCES = np.arange(LANES)[::-1]


def _is_plain(x: Tensor) -> bool:
    traced = torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    return suits_tiles(x) and x.dtype == torch.float32 and not traced


def _suits(x: Tensor) -> bool:
    return _is_plain(x) and x.shape[1] % (2 * LANES) == 0 and x.shape[1] <= WIDEST


def _arrays(*tensors: Tensor) -> Any:
    return tuple(np.ascontiguousarray(own.numpy(force=True)) for own in tensors)


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    out, start = a.new_empty(len(a), b.shape[1]), b.new_zeros(b.shape[1]) if bias is None else bias
    layers.linear(a.numpy(force=True), *_arrays(b, start[None], out))
    return out


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x := x.contiguous(), weight)
        return _product(x, weight.T, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        of_weight = _product(gradient.T, x) if ctx.needs_input_grad[1] else None
        return _product(gradient, weight), of_weight, gradient.sum(0)


class CompiledDense(Dense):
    def forward(self, x: Tensor) -> Tensor:
        if not (_is_plain(x) and x.ndim == 2 and len(x) >= 2 * LANES <= min(self.weight.shape) <= WIDEST):
            return super().forward(x)
        return self.activated(_Linear.apply(x, self.matrix, self.bias))  # type: ignore[no-untyped-call]


class _Norm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out, scales = x.new_empty(x.shape), x.new_empty(len(x), LANES)
        layers.norm(*_arrays(x, out, scales))
        ctx.save_for_backward(out, scales)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        layers.norm_back(*_arrays(gradient, *ctx.saved_tensors, out := gradient.new_zeros(gradient.shape)))
        return out


class CompiledNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not (input.ndim == 2 and _suits(input)):
            return super().forward(input)
        return torch.addcmul(self.bias, _Norm.apply(input), self.weight)  # type: ignore[no-untyped-call]


class _Window(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, position: Tensor, preference: Tensor, *parts: Tensor) -> Tensor:
        """`parts` are four weights, then their biases."""
        ctx.save_for_backward(x, position, preference, *parts)
        window.forward(*_Window.read(x, position, preference, *parts), *_arrays(out := x.new_empty(x.shape)))
        return out

    @staticmethod
    def read(x: Tensor, position: Tensor, preference: Tensor, *parts: Tensor) -> Any:
        leaning = preference.numpy(force=True)[:, ::-1]
        leaning = np.where(np.arange(LANES)[:, None, None] >= _DISTANCES, leaning, np.float32(BARRED))
        return (
            *_arrays(x, position),
            tuple(own.T.copy() for own in _arrays(*parts[:4])),
            tuple(own[None] for own in _arrays(*parts[4:])),
            np.ascontiguousarray(leaning.reshape(LANES, -1)),
            window.Tile.of(x.shape[1], len(preference)),
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, _, preference, *parts = saved = ctx.saved_tensors
        of_x, of_preference, *others = (own.new_zeros(own.shape) for own in (x, preference, *parts))
        biases = tuple(own[None] for own in _arrays(*others[4:]))
        found = of_x.numpy(), _arrays(*others[:4]), biases, of_preference.numpy().reshape(1, -1)
        tile = window.Tile.of(x.shape[1], len(preference))
        back: Any = *_arrays(gradient), _arrays(*parts[:4]), tile, found
        window.backward(*_Window.read(*saved), *back)
        return of_x, None, of_preference.flip(1), *others


class CompiledBlock(WindowBlock):
    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        if not (_suits(x) and self.window == LANES):
            return super().forward(x, position)
        # Each norm's own weights, and the scale of the scores, move into the layer that follows.
        scale, before, between = (x.shape[1] // self.heads) ** -0.5, self.attention_norm, self.mlp_norm
        first = torch.cat([scale * self.query.matrix, self.key.matrix, self.value.matrix])
        bias, up = torch.cat([scale * self.query.bias, self.key.bias, self.value.bias]), self.up.matrix
        weights = first * before.weight, self.out.matrix, up * between.weight, self.down.matrix
        biases = bias.addmv(first, before.bias), self.out.bias, self.up.bias.addmv(up, between.bias)
        return cast(Tensor, _Window.apply(x, position, self.preference, *weights, *biases, self.down.bias))  # type: ignore[no-untyped-call]


class _Short(Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, present: Tensor) -> Tensor:
        out, shares = q.new_empty(q.shape), q.new_empty(q.numel() // HEAD_SIZE, short.LONGEST)
        short.forward(*_arrays(q, k, v, present, out, shares))
        ctx.save_for_backward(q, k, v, shares)
        ctx.length = present.shape[1]
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        found = [own.new_zeros(own.shape) for own in saved[:3]]
        given: Any = *_arrays(*saved, gradient), ctx.length, _arrays(*found)
        short.backward(*given)
        return *found, None


class CompiledPackedBlock(PackedBlock):
    def _attend(self, group: Group, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        plain = suits_tiles(q) and not (causal or torch.compiler.is_compiling())
        if not (plain and len(q) and group.length <= short.LONGEST):
            return super()._attend(group, q, k, v, causal)
        present = torch.ones(group[:2], dtype=torch.bool) if group.present is None else group.present
        return cast(Tensor, _Short.apply(q.float(), k.float(), v.float(), present))  # type: ignore[no-untyped-call]


class _Pool(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Bags, places: Tensor, scales: Tensor, rectify: bool) -> Tensor:
        count, entries = len(scales), _arrays(bags.tokens, bags.weights[None], bags.offsets)
        ctx.given = *_arrays(table), entries, *_arrays(places, scales[None]), rectify
        sums.pool(*ctx.given, *_arrays(out := table.new_zeros(count, table.shape[1])))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sums.pool_back(*ctx.given, *_arrays(gradient, out := gradient.new_zeros(ctx.given[0].shape)))
        return out, None, None, None, None


class CompiledLine(Line):
    def instants(self, table: Tensor, histories: Histories) -> tuple[Tensor, Tensor]:
        if not _suits(table) or histories.events.weights.requires_grad:
            return super().instants(table, histories)
        count, pooled = len(histories.size), cast(Any, _Pool.apply)
        timing = pooled(table, histories.timing, torch.arange(count), torch.ones(count), False)
        return timing, pooled(table, histories.events, histories.instant, histories.size.rsqrt(), True)


class _Fade(Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, fades: Tensor, reader: Tensor, carries: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.given, ctx.shape = _arrays(fades, reader, carries), states.shape
        out, counts = states.new_zeros(*carries.shape, states.shape[1]), torch.zeros_like(carries)
        sums.fade(*_arrays(states), *ctx.given, *_arrays(out.flatten(1), counts))
        ctx.mark_non_differentiable(counts)
        return out, counts

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        out = gradient.new_empty(ctx.shape)
        sums.fade_back(gradient.flatten(1).numpy().copy(), *ctx.given, *_arrays(out))
        return out, None, None, None


class CompiledReadOut(ReadOut):
    def sums(self, states: Tensor, fades: Tensor, histories: Histories) -> tuple[Tensor, ...]:
        if not _suits(states):
            return super().sums(states, fades, histories)
        carries = torch.exp(-histories.elapsed[:, None] / self.scales)
        found, counts = _Fade.apply(states, fades, histories.reader, carries)  # type: ignore[no-untyped-call]
        return found, counts[..., None]


_COMPILED: dict[type, type] = {
    Dense: CompiledDense,
    nn.LayerNorm: CompiledNorm,
    WindowBlock: CompiledBlock,
    PackedBlock: CompiledPackedBlock,
    Line: CompiledLine,
    ReadOut: CompiledReadOut,
}


def accelerated(network: Module) -> Module:
    for module in network.modules():
        module.__class__ = _COMPILED.get(type(module), type(module))
    return network
