"""Compiling Horovod's CUDA kernels with NVRTC, which needs no toolkit, GPU or host compiler."""

import ctypes
from collections.abc import Sequence
from pathlib import Path

from ringleader.launcher.setup.commands import SetupError
from ringleader.launcher.setup.cuda import Cuda

# By Horovod's name for a type: its elements' type, and that of a factor for them.
_TYPES = {
    "uint8": ("uint8_t", "double"),
    "int8": ("int8_t", "double"),
    "int32": ("int32_t", "double"),
    "int64": ("int64_t", "double"),
    "float16": ("__half", "__half"),
    "float32": ("float", "float"),
    "float64": ("double", "double"),
}
# By the name under which launch.cc asks for it.
_KERNELS = {
    "copy": "batched_memcpy_k<8>",
    **{f"scale {name}": f"scale_buffer_k<{x}, {by}>" for name, (x, by) in _TYPES.items()},
    **{
        f"scaled copy {name}": f"batched_scaled_memcpy_k<{x}, 8, {by}>"
        for name, (x, by) in _TYPES.items()
    },
}
_OLDEST = 60  # as TensorFlow's own kernels


def embed(cuda: Cuda, tree: Path) -> None:
    """Write images.inc: machine code for each GPU that NVRTC knows, then PTX for later ones."""
    folder, nvrtc = tree / "horovod/common/ops/cuda", _Nvrtc(cuda.nvrtc)
    # Code for x.y runs on every later x.z.
    oldest = {n // 10: n for n in reversed(nvrtc.architectures()) if n >= _OLDEST}
    known = sorted(oldest.values())
    targets = [*(f"sm_{number}" for number in known), f"compute_{known[-1]}"]
    source, include = folder / "cuda_kernels.cu", [folder, *cuda.include]
    compiled = [nvrtc.compile(source, include, target) for target in targets]
    lines = [
        f"alignas(8) const unsigned char {target}[] = {{{','.join(map(str, image))}}};"
        for target, (image, _) in zip(targets, compiled, strict=True)
    ]
    pairs = ", ".join(f'{{"{name}", "{symbol}"}}' for name, symbol in compiled[0][1].items())
    lines.append(f"const std::vector<const void*> IMAGES = {{{', '.join(targets)}}};")
    lines.append(f"const std::map<std::string, const char*> SYMBOLS = {{{pairs}}};")
    (folder / "images.inc").write_text("\n".join(lines) + "\n")


class _Nvrtc:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))

    def architectures(self) -> list[int]:
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        numbers = (ctypes.c_int * count.value)()
        self._call("GetSupportedArchs", numbers)
        return sorted(numbers)

    def compile(
        self, source: Path, include: Sequence[Path], target: str
    ) -> tuple[bytes, dict[str, str]]:
        """The image, and each kernel's symbol in it."""
        program = ctypes.c_void_p()
        self._call("CreateProgram", ctypes.byref(program), source.read_bytes(), None, 0, None, None)
        expressions = {name: f"horovod::common::{code}".encode() for name, code in _KERNELS.items()}
        for expression in expressions.values():
            self._call("AddNameExpression", program, expression)
        options = [f"-arch={target}".encode(), *(b"-I" + bytes(path) for path in include)]
        array = (ctypes.c_char_p * len(options))(*options)
        if self._library.nvrtcCompileProgram(program, len(options), array):
            log = self._output("ProgramLog", program).decode(errors="replace").strip("\0\n")
            raise SetupError(f"Compiling Horovod's kernels for {target} failed:\n{log}")
        symbols = {}
        for name, expression in expressions.items():
            self._call("GetLoweredName", program, expression, ctypes.byref(to := ctypes.c_char_p()))
            symbols[name] = (to.value or b"").decode()
        image = self._output("CUBIN" if target.startswith("sm_") else "PTX", program)
        self._call("DestroyProgram", ctypes.byref(program))
        return image, symbols

    def _output(self, kind: str, program: ctypes.c_void_p) -> bytes:
        self._call(f"Get{kind}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        self._call(f"Get{kind}", program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, f"nvrtc{name}")(*arguments):
            raise SetupError(f"nvrtc{name} failed with error {code}")
