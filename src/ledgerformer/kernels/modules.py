"""The kernels as parts of a network. They are put in from outside, and give way on a GPU or in bf16."""

from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function

from ledgerformer.kernels import sums, window
from ledgerformer.kernels.lanes import LANES
from ledgerformer.nn.batch import Bags, Histories
from ledgerformer.nn.blocks import BARRED, WindowBlock
from ledgerformer.nn.dense import suits_tiles
from ledgerformer.nn.read_out import ReadOut
from ledgerformer.nn.timeline import Line

Module = TypeVar("Module", bound=nn.Module)
WIDEST = 128  # past this, the products are most of the work, and oneDNN is as fast
_DISTANCES = np.arange(LANES)[::-1]


def _suits(x: Tensor) -> bool:
    plain = suits_tiles(x) and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain and x.shape[1] % (2 * LANES) == 0 and x.shape[1] <= WIDEST


def _arrays(*tensors: Tensor) -> tuple[Any, ...]:
    return tuple(np.ascontiguousarray(own.numpy(force=True)) for own in tensors)


class _Window(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, position: Tensor, preference: Tensor, *layers: Tensor) -> Tensor:
        """`layers` are four weights, then their biases."""
        ctx.save_for_backward(x, position, preference, *layers)
        window.forward(*_Window.read(x, position, preference, *layers), (out := x.new_empty(x.shape)).numpy())
        return out

    @staticmethod
    def read(x: Tensor, position: Tensor, preference: Tensor, *layers: Tensor) -> tuple[Any, ...]:
        leaning = preference.numpy(force=True)[:, ::-1]
        leaning = np.where(np.arange(LANES)[:, None, None] >= _DISTANCES, leaning, np.float32(BARRED))
        return (
            *_arrays(x, position),
            tuple(own.T.copy() for own in _arrays(*layers[:4])),
            tuple(own[None] for own in _arrays(*layers[4:])),
            np.ascontiguousarray(leaning.reshape(LANES, -1)),
            window.Tile.of(x.shape[1], len(preference)),
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, _, preference, *layers = saved = ctx.saved_tensors
        of_x, of_preference, *others = (own.new_zeros(own.shape) for own in (x, preference, *layers))
        biases = tuple(own[None] for own in _arrays(*others[4:]))
        found = of_x.numpy(), _arrays(*others[:4]), biases, of_preference.numpy().reshape(1, -1)
        tile = window.Tile.of(x.shape[1], len(preference))
        window.backward(*_Window.read(*saved), *_arrays(gradient), _arrays(*layers[:4]), tile, found)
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


class _Pool(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, bags: Bags, places: Tensor, rectify: bool, count: int) -> Tensor:
        tokens, weights, offsets = bags
        ctx.given = *_arrays(table, tokens, weights[None], offsets, places), rectify
        sums.pool(*ctx.given, (out := table.new_zeros(count, table.shape[1])).numpy())
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        sums.pool_back(
            *ctx.given, *_arrays(gradient), (out := gradient.new_zeros(ctx.given[0].shape)).numpy()
        )
        return out, None, None, None, None


class CompiledLine(Line):
    def instants(self, table: Tensor, histories: Histories) -> tuple[Tensor, Tensor]:
        if not _suits(table) or histories.events.weights.requires_grad:
            return super().instants(table, histories)
        count, pooled = len(histories.size), cast(Any, _Pool.apply)
        timing = pooled(table, histories.timing, torch.arange(count), False, count)
        return timing, pooled(table, histories.events, histories.instant, True, count)


class _Fade(Function):
    @staticmethod
    def forward(
        ctx: Any, states: Tensor, fades: Tensor, reader: Tensor, carries: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.given, ctx.shape = _arrays(fades, reader, carries), states.shape
        out, counts = states.new_zeros(*carries.shape, states.shape[1]), torch.zeros_like(carries)
        sums.fade(*_arrays(states), *ctx.given, out.flatten(1).numpy(), counts.numpy())
        ctx.mark_non_differentiable(counts)
        return out, counts

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        out = gradient.new_empty(ctx.shape)
        sums.fade_back(gradient.flatten(1).numpy().copy(), *ctx.given, out.numpy())
        return out, None, None, None


class CompiledReadOut(ReadOut):
    def sums(self, states: Tensor, fades: Tensor, histories: Histories) -> tuple[Tensor, ...]:
        if not _suits(states):
            return super().sums(states, fades, histories)
        carries = torch.exp(-histories.elapsed[:, None] / self.scales)
        found, counts = _Fade.apply(states, fades, histories.reader, carries)  # type: ignore[no-untyped-call]
        return found, counts[..., None]


_COMPILED: dict[type, type] = {WindowBlock: CompiledBlock, Line: CompiledLine, ReadOut: CompiledReadOut}


def accelerated(network: Module) -> Module:
    for module in network.modules():
        module.__class__ = _COMPILED.get(type(module), type(module))
    return network
