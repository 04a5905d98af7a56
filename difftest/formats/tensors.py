"""Reads inputs and captured outputs: .npz, .npy, ONNX .pb, raw bytes and dequantized text."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from math import prod
from pathlib import Path
from tokenize import TokenError

import numpy as np

from difftest.formats.model import MAX_FILE_BYTES
from difftest.graph import OTHER, Array, Shape, Tensor
from difftest.ops.window import TO_FIRST, TO_LAST
from difftest.results.errors import UsageError

TYPED = (".npy", ".pb")
RAW = (".bin", ".raw", ".dat")
TEXT = (".txt", ".csv")
SUFFIXES = (".npz", *TYPED, *RAW, *TEXT)
LAYOUTS = {"nchw": TO_LAST, "nhwc": TO_FIRST}
"""For each layout that a dump can have, the permutation that leads to the other one."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a file that is empty or too large, and turn any error in the block into a UsageError that names it."""
    try:
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"is larger than {MAX_FILE_BYTES >> 20} MiB")
        if path.is_file() and not path.stat().st_size:
            raise UsageError("is empty")
        yield
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def decoded(data: bytes) -> str:
    """Decode text that is in UTF-8, or in the UTF-16 that PowerShell writes."""
    return data.decode(json.detect_encoding(data), "replace")


def read_typed(path: Path) -> Mapping[str | None, Array]:
    """Read a file that states its own types and shapes.

    The result has the arrays of an .npz by name, or the one array of an .npy or .pb under its own name or None.
    """
    with reading(path):
        try:
            if path.suffix.lower() == ".pb":
                onnx = import_module("onnx")
                proto = onnx.load_tensor_from_string(path.read_bytes())
                if proto.data_location:
                    raise ValueError("its data is external")
                return {proto.name or None: onnx.numpy_helper.to_array(proto)}
            if path.suffix.lower() == ".npy":
                return {None: np.array(np.load(path, mmap_mode="r"))}
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise UsageError(f"holds more than {MAX_FILE_BYTES >> 20} MiB")
            with np.load(path) as arrays:
                # By the member's full name, or a tensor named "x.npy" would get the values of "x".
                return {name.removesuffix(".npy"): np.asarray(arrays[name]) for name in arrays.zip.namelist()}
        except (
            ValueError,
            TypeError,
            LookupError,
            EOFError,
            MemoryError,
            zipfile.BadZipFile,
            zlib.error,
            TokenError,
            NotImplementedError,
            SyntaxError,
            RuntimeError,
        ) as error:
            raise UsageError(f"is no readable {path.suffix} file ({error})") from None
        except import_module("google.protobuf.message").DecodeError:
            raise UsageError("is no ONNX tensor") from None


def read_as(path: Path, tensor: Tensor, layout: str | None = None) -> Array:
    """Read a file as the stored values of `tensor`, with an axis of samples. `layout` is that of a rank-4 dump."""
    permutation = LAYOUTS[layout] if layout and len(tensor.shape) == 4 else tuple(range(len(tensor.shape)))
    shape = tuple(tensor.shape[permutation.index(axis)] for axis in range(len(permutation)))
    if path.suffix.lower() in TYPED:
        (values,) = read_typed(path).values()
    with reading(path):
        if path.suffix.lower() in TEXT:
            values = _numbers(decoded(path.read_bytes()), tensor, shape)
        elif path.suffix.lower() not in TYPED:
            values = _raw(path.read_bytes(), tensor, shape)
        return stored(permuted(values, tensor, layout), tensor)


def permuted(values: Array, tensor: Tensor, layout: str | None) -> Array:
    """Transpose a rank-4 dump from `layout` to the other layout. Other values are returned as they are."""
    return values.transpose(LAYOUTS[layout]) if layout and values.ndim == len(tensor.shape) == 4 else values


def _raw(data: bytes, tensor: Tensor, shape: Shape) -> Array:
    """Read raw bytes as the tensor's own type or as float32, whichever their number fits."""
    for dtype in (tensor.storage, "float32"):
        if len(data) == prod(shape) * np.dtype(dtype).itemsize:
            return np.frombuffer(data, dtype).reshape(shape)
    raise UsageError(f"has {len(data):,} bytes, which is not the size of {tensor.name!r}, {tensor.dtype}{list(shape)}")


def _numbers(text: str, tensor: Tensor, shape: Shape) -> Array:
    """Parse real values from text. Lines with words, such as the heading "Channel 3:", are skipped."""
    lines = (line for line in text.splitlines() if not re.search(r"[a-z]{2}", re.sub(r"(?i)nan|inf", "", line), re.I))
    numbers = " ".join(lines)
    words = re.findall(r'[^\s,;"\[\]{}]+', numbers)
    if len(words) != prod(shape) and "." not in numbers:  # only the count can tell decimal commas from separators
        with_commas = [word.replace(",", ".") for word in re.findall(r'[^\s;"\[\]{}]+', numbers) if word != ","]
        words = with_commas if len(with_commas) == prod(shape) else words
    if len(words) != prod(shape):
        raise UsageError(f"has {len(words):,} numbers, but {tensor.name!r} has {prod(shape):,} elements")
    try:
        values = np.array(words, np.float64).reshape(shape)
    except ValueError as error:
        raise UsageError(str(error)) from None
    decimals = max(len(word.partition(".")[2]) for word in words)
    if tensor.is_float:
        raise UsageError(
            f"is text, which is too coarse to judge the float tensor {tensor.name!r}: give .npy or raw bytes"
        )
    if tensor.quantization and decimals and 10.0**-decimals > np.min(tensor.step) / 2:
        raise UsageError(f"has {decimals} decimals, too few to tell the steps of {tensor.name!r} apart")
    return values


def stored(values: Array, tensor: Tensor) -> Array:
    """Convert a user's array to the tensor's stored values, with a leading axis of samples.

    Floats are taken as dequantized values, if they lie on the tensor's steps. Raises UsageError if the array does not
    fit.
    """
    if tensor.dtype == OTHER or (tensor.type.is_sub_byte and values.dtype.name == tensor.dtype):
        raise UsageError(f"{tensor.name!r} is given as {values.dtype}, a type that difftest cannot pass to a runtime")
    if values.dtype.kind not in "biuf":
        raise UsageError(f"{tensor.name!r} is {tensor.dtype} in the model, not {values.dtype}")
    if values.shape != tensor.shape and values.shape[1:] != tensor.shape:
        raise UsageError(f"{tensor.name!r} has shape {list(tensor.shape)} in the model, not {list(values.shape)}")
    values = values[None] if values.shape == tensor.shape else values
    if values.dtype.name == tensor.storage or (tensor.is_float and values.dtype.kind == "f"):
        result = values.astype(tensor.storage)
    elif tensor.type.is_integer and (values.dtype.kind == "f" or values.dtype.itemsize >= 4):
        steps = tensor.steps(values.astype(np.float64)) if values.dtype.kind == "f" else values
        result = tensor.clamp(np.rint(steps)).astype(tensor.storage)
        if not np.all(np.abs(steps - result) <= 0.3):
            cause = "its dequantized values" if values.dtype.kind == "f" else "values that fit"
            raise UsageError(
                f"{tensor.name!r} is {tensor.dtype} in the model, but these are {values.dtype} and not {cause}"
            )
    else:
        raise UsageError(f"{tensor.name!r} is {tensor.dtype} in the model, not {values.dtype}")
    if not len(result) or (tensor.type.is_integer and (tensor.clamp(result) != result).any()):
        raise UsageError(f"{tensor.name!r} is given no values, or some that do not fit {tensor.dtype}")
    return result


def plain_name(name: str) -> str:
    """A tensor's name with each run of punctuation replaced by one underscore, for comparing it with file names."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


def tensor_files(folder: Path) -> Sequence[Path]:
    """The files in a folder and below it that have the suffix of a tensor file, except hidden ones."""
    return sorted(path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix.lower() in SUFFIXES)
