"""What a model needs of this machine's GPUs, for a router that shares them among models."""

from collections.abc import Mapping

from pydantic import BaseModel

from tiller.engine.fitting import is_fitted
from tiller.engine.options import EngineOptions
from tiller.llama.breakdown import HOST
from tiller.llama.placement import chosen_devices


class GpuNeed(BaseModel):
    wanted: dict[str, int] = {}
    """The free bytes with which the model runs at full speed, by GPU. They include margins."""
    capacity: dict[str, int] = {}
    """The total bytes of those GPUs."""
    is_fitted: bool = False
    """What has no room moves to main memory."""
    is_pinned: bool = False
    """Flags fix each GPU's share, so the room on one does not help another."""

    def shortfall(self, free: Mapping[str, int]) -> int:
        lacking = [wanted - free.get(name, 0) for name, wanted in self.wanted.items()]
        return sum(max(0, each) for each in lacking) if self.is_pinned else max(0, sum(lacking))

    @property
    def is_impossible(self) -> bool:
        # A driver that reports no memory is not taken at its word.
        is_known = all(map(self.capacity.get, self.wanted))
        return is_known and not self.is_fitted and self.shortfall(self.capacity) > 0

    @property
    def spill(self) -> int:
        """The bytes that go to main memory even if the model has its GPUs to itself."""
        return self.shortfall(self.capacity) if self.is_fitted else 0


def gpu_need(options: EngineOptions, use: Mapping[str, int]) -> GpuNeed:
    """`use` is the estimate for each device, before any fitting."""
    placement, fitted = options.model.placement, is_fitted(options)
    devices = chosen_devices(placement)
    if options.draft and options.draft.model:
        devices += [d for d in chosen_devices(options.draft.model.placement) if d not in devices]
    wanted = {device.name: use.get(device.name, 0) for device in devices}
    if placement.split_mode == "tensor":
        wanted = {name: (sum(use.values()) - use[HOST]) // len(devices) for name in wanted}
    if fitted:
        wanted = {name: wanted[name] + options.fit.margin(at) for at, name in enumerate(wanted)}
    used = [device for device in devices if wanted[device.name] or fitted]
    return GpuNeed(
        wanted={device.name: wanted[device.name] for device in used},
        capacity={device.name: device.memory()[1] for device in used},
        is_fitted=fitted,
        is_pinned=any(placement.tensor_split) or placement.split_mode == "tensor",
    )
