"""A signal's name and unit, which travel from the plant to the exported controller."""

import msgspec


class Signal(msgspec.Struct, frozen=True):
    name: str
    unit: str = ""

    def amount(self, value: float) -> str:
        return f"{value:.3g} {self.unit}".strip()
