"""Differentiate and patch edge destinations: where a branch, or each head, reads the residual stream.

The model never gets a copy of the stream for each head. Gradients are taken at the projections' outputs and
backpropagated by formula; to patch a head, its slice of the projection is recomputed and overwritten. A *tap*
is a tensor of the forward pass at which autograd is asked for a gradient.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from bias_audit.backends.causal.anatomy.norms import Norm
from bias_audit.backends.causal.anatomy.weights import matrix
from bias_audit.backends.causal.hooks import editing_input, editing_output
from bias_audit.backends.causal.readout import float32_product

# Writes the gradients at some coordinates of the stream to a float32 `out[destinations, tokens, columns]`.
Gradients = Callable[[Tensor, slice], object]
# Gives what the chosen destinations are to read in place of the stream, `[destinations, tokens, width]`.
Inputs = Callable[[], Tensor]


def add_at_tokens(tokens: Tensor, amounts: Tensor, tensor: Tensor) -> Tensor:
    """Return a copy of the tensor with `amounts` added, in float32, to these tokens' vectors."""
    moved = tensor.flatten(0, -2).float().index_add(0, tokens.to(tensor.device), amounts.to(tensor.device))
    return moved.view_as(tensor).to(tensor.dtype)


def replace_at_tokens(tensor: Tensor, tokens: Tensor, rows: Tensor) -> Tensor:
    """Return a copy of the tensor in which `rows` replace these tokens' vectors."""
    return tensor.flatten(0, -2).index_copy(0, tokens.to(tensor.device), rows.to(tensor)).view(tensor.shape)


@dataclass(frozen=True, eq=False)
class WholeReader:
    """Represents one destination: modules that read the residual stream, through `norm` if that is set."""

    names: tuple[str]
    modules: tuple[nn.Module, ...]
    norm: Norm | None = None

    @contextmanager
    def tapping(self, taps: list[Tensor]) -> Iterator[None]:
        """Append to `taps`, during a forward pass, the tensors whose gradients `backpropagate` needs."""

        def tap(hidden: Tensor) -> Tensor:
            taps.append(hidden.view_as(hidden))
            return taps[-1]

        with ExitStack() as hooks:
            for module in self.modules:
                hooks.enter_context(editing_input(module, tap))
            yield

    def backpropagate(self, stream: Tensor, taps: list[Tensor], gradients: list[Tensor]) -> Gradients:
        """Return a function that writes out this destination's gradient with respect to the stream.

        The stream, the taps and the taps' gradients are each `[tokens, size]`.
        """
        total = torch.stack(gradients).sum(0, dtype=torch.float32)
        if self.norm:
            total = self.norm.backpropagate(stream, total)
        return lambda out, columns: out.copy_(total[None, :, columns])

    @contextmanager
    def replacing_inputs(self, chosen: Tensor, tokens: Tensor, inputs: Inputs) -> Iterator[None]:
        """Make this destination read `inputs()` in place of the residual stream at these tokens."""

        @cache
        def replacement() -> Tensor:
            return self.norm(inputs())[0] if self.norm else inputs()[0]

        with ExitStack() as hooks:
            for module in self.modules:
                hooks.enter_context(
                    editing_input(module, lambda hidden: replace_at_tokens(hidden, tokens, replacement()))
                )
            yield


@dataclass(frozen=True, eq=False)
class HeadReader:
    """Represents one destination for each head's slice of a query, key, value or fused projection."""

    names: tuple[str, ...]
    projection: nn.Module
    norm: Norm | None
    joint_norm: Norm | None
    """An RMS norm across all heads of the projection. A head is then its slice of that norm's output."""
    offset: Tensor
    """The projection's output for a stream of zeros."""
    row_means: Tensor
    """The mean of each row of `weight * gain` if the input norm centres, and otherwise zeros."""

    @contextmanager
    def tapping(self, taps: list[Tensor]) -> Iterator[None]:
        """Append to `taps`, during a forward pass, the tensors whose gradients `backpropagate` needs."""

        def tap(output: Tensor) -> Tensor:
            taps.append(output)
            return output.clone()  # some models clip it in place

        with ExitStack() as hooks:
            hooks.enter_context(editing_output(self.projection, tap))
            if self.joint_norm:
                hooks.enter_context(editing_output(self.joint_norm.module, tap))
            yield

    def backpropagate(self, stream: Tensor, taps: list[Tensor], gradients: list[Tensor]) -> Gradients:
        """Return a function that writes out each head's gradient with respect to the stream.

        The stream, the taps and the taps' gradients are each `[tokens, size]`. A norm's Jacobian is a scaling
        minus a projection on one direction. So a head's gradient is the part that flows through its own
        weight rows, minus a multiple of one vector for each norm.
        """
        gradient, projected = gradients[-1].float(), taps[0].float()
        corrections: list[tuple[Tensor, Tensor]] = []
        if self.joint_norm:
            unit, factor = self.joint_norm.standardise(projected)
            gradient = gradient * self.joint_norm.gain * factor
            direction = float32_product(unit, matrix(self.projection).T)
            direction = self.norm.backpropagate(stream, direction) if self.norm else direction
            corrections.append((self._head_sums(gradient * unit) / unit.shape[1], direction))
        if self.norm:
            unit, factor = self.norm.standardise(stream)
            gradient = gradient * factor
            corrections.append((self._head_sums(gradient * (projected - self.offset)) / unit.shape[1], unit))
        by_head = self._by_head(gradient, 1).transpose(0, 1).contiguous()

        def write(out: Tensor, columns: slice) -> None:
            rows = matrix(self.projection)[:, columns].float()
            if self.norm:
                rows = torch.addcmul(-self.row_means[:, None], rows, self.norm.gain[columns])
            torch.bmm(by_head.to(out), self._by_head(rows, 0).to(out), out=out)
            for amounts, direction in corrections:
                out.addcmul_(amounts.to(out), direction[:, columns].to(out), value=-1)

        return write

    @contextmanager
    def replacing_inputs(self, chosen: Tensor, tokens: Tensor, inputs: Inputs) -> Iterator[None]:
        """Make the chosen heads read `inputs()` in place of the residual stream at these tokens."""

        def overwrite(output: Tensor) -> Tensor:
            heads = self._by_head(output.flatten(0, -2), 1)
            slices = self._project(self.norm(inputs()) if self.norm else inputs(), chosen)
            heads[tokens.to(output.device), chosen.to(output.device)[:, None]] = slices.to(heads)
            return heads.view(output.shape)

        with editing_output(self.joint_norm.module if self.joint_norm else self.projection, overwrite):
            yield

    def _project(self, normed: Tensor, chosen: Tensor) -> Tensor:
        """Return each chosen head's projection of its own normalised input."""
        weight, bias = matrix(self.projection).to(normed.dtype), getattr(self.projection, "bias", None)
        normed, chosen = normed.to(weight.device), chosen.to(weight.device)
        if self.joint_norm:
            whole = self._by_head(self.joint_norm(nn.functional.linear(normed, weight, bias)), 2)
            return whole[torch.arange(len(chosen), device=chosen.device), :, chosen]
        rows = self._by_head(weight, 0)
        slices = torch.bmm(normed, (rows if len(chosen) == len(rows) else rows[chosen]).mT)
        return slices if bias is None else slices.add_(self._by_head(bias, 0)[chosen, None])

    def _by_head(self, tensor: Tensor, axis: int) -> Tensor:
        """Split one axis into `[heads, head size]`."""
        by_head: Tensor = tensor.unflatten(axis, (len(self.names), -1))
        return by_head

    def _head_sums(self, products: Tensor) -> Tensor:
        """Sum `[tokens, size]` within each head, and return `[heads, tokens, 1]`."""
        return self._by_head(products, 1).sum(2).T[:, :, None]


def head_reader(
    names: list[str], projection: nn.Module, norm: Norm | None, joint_norm: Norm | None
) -> HeadReader:
    """Build the HeadReader of a projection, precomputing the constants that its gradients need."""
    weight, bias = matrix(projection), getattr(projection, "bias", None)
    offset = row_means = weight.new_zeros(len(weight), dtype=torch.float32)
    if norm:
        offset, row_sums = float32_product(torch.stack([norm.bias, norm.gain]), weight)
        row_means = row_sums / len(norm.gain) if norm.centred else row_means
    offset = offset if bias is None else offset + bias.detach()
    return HeadReader(tuple(names), projection, norm, joint_norm, offset, row_means)


Reader = WholeReader | HeadReader
