"""A KV cache for Hugging Face transformers that lives in RAM."""

import operator
from typing import Any

from transformers.cache_utils import DynamicCache, DynamicLayer

from greenboost import _torch

__all__ = ["RamCache"]

_LEAST_GROWTH = 256


def _with_growth(tokens: int) -> int:
    """A quarter more, not double: the spare part is pinned too."""
    return tokens + max(tokens // 4, _LEAST_GROWTH)


class _States:
    """A layer's keys, or its values.

    transformers has (batch, heads, tokens, width). Here the tokens come first, so that the part in
    use is one run of bytes, which the GPU's copy engine fetches at the full speed of the link.
    """

    def __init__(self, reserve: int) -> None:
        self._reserve = reserve
        self._room: Any = None
        self._length = 0
        self._blank: Any = None  # what transformers uses for "none yet"

    def __deepcopy__(self, memo: dict[int, object]) -> "_States":
        """PyTorch would put the copy in VRAM."""
        copy = _States(self._reserve)
        copy.assign(self.view())
        return copy

    def view(self) -> Any:
        if self._room is None:
            return self._blank
        return self._room[: self._length].permute(1, 2, 0, 3)

    def fetch(self) -> Any:
        """A copy in VRAM, laid out as the default cache's, so that attention rounds the same."""
        return self._room[: self._length].clone().permute(1, 2, 0, 3).contiguous()

    def _takes(self, rows: Any) -> bool:
        room = self._room
        if room is None:
            return False
        return (room.shape[1:], room.dtype, room.device) == (
            rows.shape[1:],
            rows.dtype,
            rows.device,
        )

    def _move(self, rows: Any, capacity: int) -> None:
        """Keeps what it had if there is no RAM."""
        room = _torch.empty((capacity, *rows.shape[1:]), rows.dtype, rows.device)
        room[: len(rows)].copy_(rows)
        self._room, self._length = room, len(rows)

    def make_room(self, states: Any) -> None:
        rows = states.permute(2, 0, 1, 3)
        needed = self._length + len(rows)
        if self._takes(rows) and needed <= len(self._room):
            return
        # A copy would broadcast or convert without a word.
        if self._length and not self._takes(rows):
            old = self.view()
            raise ValueError(
                f"the cache holds {tuple(old.shape)} of {old.dtype} on {old.device}, and cannot "
                f"take {tuple(states.shape)} of {states.dtype} on {states.device}"
            )
        kept = self._room[: self._length] if self._length else rows[:0]
        self._move(kept, self._reserve if needed <= self._reserve else _with_growth(needed))

    def append(self, states: Any) -> None:
        """After make_room()."""
        end = self._length + states.shape[2]
        self._room[self._length : end].copy_(states.permute(2, 0, 1, 3))
        self._length = end

    def assign(self, states: Any) -> None:
        """Cropping, beam search and kvpress all replace a layer's tensors."""
        if states is None or not states.numel():
            self._room, self._length = None, 0
            # Not a view, which would keep the RAM.
            self._blank = None if states is None else states.new_empty(states.shape)
            return
        rows = states.permute(2, 0, 1, 3)
        room, capacity = self._room, max(_with_growth(len(rows)), self._reserve)
        if not self._takes(rows):
            self._move(rows, capacity)
        elif (rows.data_ptr(), rows.stride()) == (room.data_ptr(), room.stride()):
            self._length = len(rows)
        elif len(rows) <= len(room) <= capacity:
            overlaps = rows.untyped_storage().data_ptr() == room.data_ptr()
            room[: len(rows)].copy_(rows.clone() if overlaps else rows)
            self._length = len(rows)
        else:
            self._move(rows, capacity)


class _RamLayer(DynamicLayer):  # type: ignore[misc]
    def __init__(self, reserve: int, in_place: bool) -> None:
        self._keys, self._values = _States(reserve), _States(reserve)
        self._in_place = in_place
        super().__init__()

    @property
    def keys(self) -> Any:
        return self._keys.view()

    @keys.setter
    def keys(self, states: Any) -> None:
        self._keys.assign(states)

    @property
    def values(self) -> Any:
        return self._values.view()

    @values.setter
    def values(self, states: Any) -> None:
        self._values.assign(states)

    def update(self, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        # Both first, so that a lack of RAM does not leave more keys than values.
        self._keys.make_room(key_states)
        self._values.make_room(value_states)
        self._keys.append(key_states)
        self._values.append(value_states)
        self.dtype, self.device, self.is_initialized = key_states.dtype, key_states.device, True
        # The GPU does not cache RAM, and attention reads a prompt's keys many times over.
        if self._in_place and key_states.shape[2] == 1:
            return self.keys, self.values
        return self._keys.fetch(), self._values.fetch()


class RamCache(DynamicCache):  # type: ignore[misc]
    """Pass it as `past_key_values`. `config` is the model's.

    Layers of full attention are in RAM, and each is copied to VRAM only while it is read. Others,
    such as sliding windows, stay as they are. `reserve` is a number of tokens to make room for at
    once, which saves growing. With `in_place`, decoding reads RAM itself and copies nothing.
    """

    def __init__(self, config: Any, *, reserve: int = 0, in_place: bool = False) -> None:
        if operator.index(reserve) < 0:
            raise ValueError(f"bad reserve {reserve}: expected a number of tokens")
        super().__init__(config=config)
        full = [index for index, layer in enumerate(self.layers) if type(layer) is DynamicLayer]
        if not full:
            raise ValueError("this model has no layer of plain full attention to put in RAM")
        for index in full:
            self.layers[index] = _RamLayer(reserve, in_place)
