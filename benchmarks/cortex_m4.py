"""A float32 export built by GCC for a Cortex-M4F, and run in the Unicorn emulator.

It needs `arm-none-eabi-gcc` with newlib's headers; an angle that wraps also needs newlib's libm.
"""

import subprocess

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm

TARGET = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]
STRICT = ["-O2", "-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-pedantic", "-Werror"]
RETURN, RAM, SIZE = 0x100, 0x2000_0000, 2**20
SIGNALS, STACK = RAM + SIZE // 2, RAM + SIZE - 64
_ARGUMENTS = arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3


class CortexM4:
    """After each call, `instructions` and `stack_bytes` say what it took."""

    def __init__(self, sources, flags=()):
        elf = sources[0].with_suffix(".elf")
        # With no library to link, any use of double precision or of libm would fail here.
        build = ["arm-none-eabi-gcc", *TARGET, *STRICT, "-nostdlib", "-Wl,-e,0", "-o", elf]
        subprocess.run([*build, "-fno-tree-loop-distribute-patterns", *sources, *flags], check=True)
        self.core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.core.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        self.core.mem_map(0, SIZE, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self.core.mem_map(RAM, SIZE)
        with elf.open("rb") as file:
            image = ELFFile(file)
            for segment in image.iter_segments("PT_LOAD"):
                self.core.mem_write(segment["p_vaddr"], segment.data())
            symbols = list(image.get_section_by_name(".symtab").iter_symbols())
        self.addresses = {symbol.name: symbol["st_value"] for symbol in symbols}
        self.sizes = {symbol.name: symbol["st_size"] for symbol in symbols}
        self._lengths = {}
        self.core.hook_add(unicorn.UC_HOOK_BLOCK, self._count)

    def _count(self, core, address, size, _):
        """A Thumb instruction has a second half if its first is 0xE800 or more."""
        if (address, size) not in self._lengths:
            halves, count = iter(np.frombuffer(core.mem_read(address, size), "<u2")), 0
            for half in halves:
                count += 1
                if half >= 0xE800:
                    next(halves)
            self._lengths[address, size] = count
        self.instructions += self._lengths[address, size]
        self.stack_bytes = max(self.stack_bytes, STACK - core.reg_read(arm.UC_ARM_REG_SP))

    def call(self, name, *arguments):
        for register, value in zip(_ARGUMENTS, arguments, strict=False):
            self.core.reg_write(register, value)
        self.core.mem_write(STACK, np.array(arguments[4:], "<u4").tobytes())
        self.core.reg_write(arm.UC_ARM_REG_SP, STACK)
        self.core.reg_write(arm.UC_ARM_REG_LR, RETURN + 1)
        self.instructions = self.stack_bytes = 0
        self.core.emu_start(self.addresses[name], RETURN)
        return self.core.reg_read(arm.UC_ARM_REG_R0)

    def controller(self, function, *signals, outputs=0):
        """Call it on the state at `RAM`. A signal of None is NULL. Returns outputs and status."""
        pointers, place = [], SIGNALS
        for signal in (*signals, *[np.zeros(outputs)] * bool(outputs)):
            pointers.append(0 if signal is None else place)
            if signal is not None:
                self.core.mem_write(place, np.asarray(signal, "<f4").tobytes())
                place += 4 * np.size(signal)
        status = self.call(f"controller_{function}", RAM, *pointers)
        data = self.core.mem_read(place - 4 * outputs, 4 * outputs) if outputs else b""
        return np.frombuffer(data, "<f4").astype(float), status
