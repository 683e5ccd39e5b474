"""Encoding a built model as JSON and arrays. Unlike a pickle, they cannot name a call to make.

A value is a JSON scalar, or a list that starts with its kind. Instances must be of classes in
`bellmark.envs`, and are restored attribute by attribute. To send another type, add a case to both
`_Encoder.encode` and `_Decoder.decode`.
"""

import importlib
import inspect
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pyarrow as pa

from bellmark.envs.arrays import Array

_PACKAGE_PREFIX = "bellmark.envs."
_SCALAR_TYPES = (type(None), bool, int, float, str)


class UnsupportedTypeError(TypeError):
    """The model holds a value that is not data, such as a function."""


class EncodedModel(NamedTuple):
    #: JSON data, which refers to `arrays` by index.
    tree: Any
    arrays: list[Array]


def encode_model(model: object) -> EncodedModel:
    """Return `model` without its cached properties, or raise `UnsupportedTypeError`."""
    encoder = _Encoder()
    return EncodedModel(encoder.encode(model), encoder.arrays)


def decode_model(encoded_model: EncodedModel) -> Any:
    """Return the model that `encode_model` received."""
    return _Decoder(encoded_model.arrays).decode(encoded_model.tree)


@dataclass
class _Encoder:
    arrays: list[Array] = field(default_factory=list)
    _array_indices: dict[int, int] = field(default_factory=dict)
    _instance_indices: dict[int, int] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in _SCALAR_TYPES:
            return value
        if value_type in (list, tuple):
            return [value_type.__name__, *map(self.encode, value)]
        if value_type is dict:
            return ["dict", *map(self.encode, value.items())]
        if value_type is np.ndarray:
            # Numba compiles a read-only array as another type.
            return ["array", self._add_array(value), value.flags.writeable]
        if isinstance(value, np.generic):
            return ["scalar", self._add_array(np.asarray(value))]
        if isinstance(value, Path):
            return ["path", str(value)]
        if value_type.__module__.startswith("pyarrow") and isinstance(value, pa.Array):
            batch = pa.record_batch({"values": value})
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            return ["arrow", self._add_array(np.frombuffer(sink.getvalue(), np.uint8))]
        if value_type.__module__.startswith(_PACKAGE_PREFIX):
            name = f"{value_type.__module__}:{value_type.__qualname__}"
            if isinstance(value, tuple):
                return ["named_tuple", name, *map(self.encode, value)]
            if hasattr(value, "__dict__") and "." not in value_type.__qualname__:
                return self._encode_instance(value, name)
        raise UnsupportedTypeError(f"The model holds a {value_type.__name__}; expected data.")

    def _add_array(self, array: Array) -> int:
        if array.dtype.hasobject:
            raise UnsupportedTypeError(f"The model holds an array of dtype {array.dtype}.")
        if id(array) not in self._array_indices:
            self._array_indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._array_indices[id(array)]

    def _encode_instance(self, instance: object, name: str) -> list[Any]:
        if id(instance) in self._instance_indices:
            return ["reference", self._instance_indices[id(instance)]]
        self._instance_indices[id(instance)] = len(self._instance_indices)
        attributes = {
            key: self.encode(value)
            for key, value in vars(instance).items()
            if not isinstance(getattr(type(instance), key, None), cached_property)
        }
        return ["instance", name, attributes]


@dataclass
class _Decoder:
    arrays: list[Array]
    _instances: list[object] = field(default_factory=list)

    def decode(self, node: Any) -> Any:
        match node:
            case ["list", *items]:
                return list(map(self.decode, items))
            case ["tuple", *items]:
                return tuple(map(self.decode, items))
            case ["dict", *items]:
                return dict(map(self.decode, items))
            case ["array", index, is_writable]:
                self.arrays[index].flags.writeable = is_writable
                return self.arrays[index]
            case ["scalar", index]:
                return self.arrays[index][()]
            case ["path", text]:
                return Path(text)
            case ["arrow", index]:
                stream = pa.ipc.open_stream(pa.py_buffer(self.arrays[index]))
                return stream.read_next_batch().column(0)
            case ["named_tuple", name, *items]:
                return tuple.__new__(_resolve_class(name), map(self.decode, items))
            case ["reference", index]:
                return self._instances[index]
            case ["instance", name, attributes]:
                self._instances.append(instance := object.__new__(_resolve_class(name)))
                vars(instance).update({key: self.decode(item) for key, item in attributes.items()})
                return instance
        return node


def _resolve_class(name: str) -> Any:
    module_name, _, class_name = name.partition(":")
    if module_name.startswith(_PACKAGE_PREFIX):
        value = getattr(importlib.import_module(module_name), class_name)
        if inspect.isclass(value) and value.__module__ == module_name:
            return value
    raise UnsupportedTypeError(f"The model names {name}; expected a class in bellmark.envs.")
