"""Wraps the classes of Keras 3 and tf_keras, since a layer in an input pipeline is in no model.

Keras's own layers adapt jointly. What any layer has learned is compared at the next step.
"""

import functools
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import keras
import tensorflow as tf

from ringleader.configs.errors import ApiError
from ringleader.trainer.compat import keras_preprocessing as internals
from ringleader.trainer.compat.keras_internals import raw
from ringleader.trainer.keras_adapter.checks.agreement import CallSite
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint
from ringleader.trainer.keras_adapter.preprocessing.adapting import JointAdapt, meet
from ringleader.trainer.keras_adapter.session import Session, current

Method = Callable[..., Any]

_WRAPPED = "_ringleader_wraps"
_KERAS_2 = "tf_keras"


class _Origin(NamedTuple):
    key: Hashable | None
    site: CallSite
    name: str
    outer: Callable[[], Any]  # a weak reference to the layer that the script calls


class LayerHooks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._caller = _caller()
        self._adapting = False
        self._joint: JointAdapt | None = None
        self._made: WeakKeyDictionary[Any, _Origin] = WeakKeyDictionary()

    def install(self) -> None:
        self._wrap_library(keras)
        # tf_keras calls this in a graph, where the values cannot be kept.
        _wrap(keras.layers.Discretization, "update_state", self._update_discretization)
        self._session.after_broadcast.append(self._refresh)
        if _KERAS_2 in sys.modules:
            self._wrap_library(sys.modules[_KERAS_2])
        else:
            sys.meta_path.insert(0, _AfterImport(_KERAS_2, self._wrap_library))

    def _refresh(self, variables: list[Any]) -> None:
        """These have new values, of which a Normalization would go on using its old copy."""
        changed = set(map(id, variables))
        layers: list[Any] = [alive() for alive in self._made.keyrefs()]  # a thread may add one
        for layer in layers:
            if any(id(raw(variable)) in changed for variable in internals.moment_variables(layer)):
                layer.finalize_state()

    def _wrap_library(self, library: Any) -> None:
        layers = library.layers
        lookups = (layers.StringLookup, layers.IntegerLookup)
        learners = (layers.Normalization, layers.Discretization, *lookups)
        _wrap(layers.Normalization, "adapt", self._adapt_normalization)
        _wrap(layers.Discretization, "finalize_state", self._finalize_discretization)
        _wrap(layers.TextVectorization, "__init__", self._make_text_vectorization)
        for kind in lookups:
            _wrap(kind, "finalize_state", self._finalize_lookup)
            _wrap(kind, "set_vocabulary", self._change)
        for kind in learners:
            _wrap(kind, "__init__", self._change)
            _wrap(kind, "finalize_state", self._change)
        for kind in (*learners, layers.TextVectorization, library.utils.FeatureSpace):
            _wrap(kind, "adapt", self._adapt)
        _for_subclasses(layers.Layer, _wrap_own_adapt)

    def _adapt(self, adapt: Method, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The outermost decides for the layers in it. A data worker cannot talk to other ranks."""
        if self._adapting or _caller() != self._caller:
            return adapt(layer, *args, **kwargs)
        data = args[0] if args else kwargs.get("data", kwargs.get("dataset"))
        self._joint, self._adapting = meet(self._session, self._identify(layer), data), True
        try:
            return adapt(layer, *args, **kwargs)
        finally:
            self._joint, self._adapting = None, False

    def _identify(self, layer: Any) -> Hashable:
        """One line may adapt another layer on each rank. Each process numbers its own names."""
        origin = self._made.get(layer)
        return re.sub(r"_\d+$", "", layer.name), origin and origin.key

    def _adapt_normalization(
        self, adapt: Method, layer: Any, /, data: Any, *args: Any, **kwargs: Any
    ) -> None:
        if joint := self._own_joint():
            joint.adapt_normalization(layer, lambda x: adapt(layer, x, *args, **kwargs), data)
        else:
            adapt(layer, data, *args, **kwargs)

    def _finalize_lookup(self, finalize: Method, layer: Any) -> None:
        if (joint := self._own_joint()) and internals.counts_tokens(layer):
            joint.share_counts(layer)
        finalize(layer)

    def _update_discretization(self, update: Method, layer: Any, /, data: Any) -> None:
        if joint := self._own_joint():
            joint.keep_batch(layer, data)
        update(layer, data)

    def _finalize_discretization(self, finalize: Method, layer: Any) -> None:
        if (joint := self._own_joint()) and layer.num_bins is not None:
            joint.share_quantiles(layer)
        finalize(layer)

    def _own_joint(self) -> JointAdapt | None:
        return self._joint if _caller() == self._caller else None

    def _change(self, change: Method, layer: Any, /, *args: Any, **kwargs: Any) -> None:
        change(layer, *args, **kwargs)
        self._compare_later(layer)

    def _make_text_vectorization(
        self, make: Method, layer: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        make(layer, *args, **kwargs)
        lookup = internals.inner_lookup(layer)
        origin = self._made[lookup]._replace(name=layer.name, outer=ref(layer))
        self._made[lookup] = self._made[layer] = origin
        self._compare_later(lookup)

    def _compare_later(self, layer: Any) -> None:
        if layer not in self._made:
            site, in_order = CallSite.here(), _caller() == self._caller
            key = self._session.agreement.new_key(site) if in_order else None
            self._made[layer] = _Origin(key, site, layer.name, ref(layer))
        key, site, name, outer = self._made[layer]
        complaint = (
            f"have different vocabularies or statistics in the layer {name}, made at {site.line}, "
            "so they do not train one model; adapt it on every rank at once, to data from "
            "trainer.shard, or give it the same values in the same order"
        )
        if key:
            self._session.agreement.defer(key, lambda: _learned(layer, outer()), complaint)


def _learned(layer: Any, outer: Any) -> int | None:
    """None for one that is blank and was never called, as if only another rank needs it."""
    state = internals.learned_state(layer)
    blank = all(part is None for part in state)
    if internals.counts_tokens(layer):
        size = layer.lookup_table.size()
        blank = tf.is_symbolic_tensor(size) or not size
    return None if blank and not getattr(outer, "built", False) else fingerprint(state)


def _wrap_own_adapt(kind: type) -> None:
    adapt = inspect.getattr_static(kind, "adapt", None)
    is_keras = kind.__module__.partition(".")[0] in ("keras", _KERAS_2)
    if inspect.isfunction(adapt) and not is_keras and not hasattr(adapt, _WRAPPED):
        _wrap(kind, "adapt", _adapt_unknown)


def _adapt_unknown(adapt: Method, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """How to merge what a script's own layer learns, only the script knows.

    This is no method of the hooks, since cloudpickle sends it along with a script's class.
    """
    try:
        agreement = current().agreement
    except ApiError:  # the class has been sent to a process that is no rank
        return adapt(layer, *args, **kwargs)
    site, before = CallSite.here(), _attributes(layer)
    result = adapt(layer, *args, **kwargs)
    if key := agreement.new_key(site):
        learned = fingerprint(_attributes(layer) - before)
        complaint = (
            f"adapted the layer {layer.name} to different values at {site.line}, and only "
            "Keras's own layers can be merged; adapt it to all the data, not to a shard"
        )
        agreement.defer(key, lambda: learned, complaint)  # ranks that take no step may differ
    return result


class _AfterImport:
    """A finder for sys.meta_path."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._then(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _wrap(kind: type, name: str, wrapper: Method) -> None:
    """`wrapper` is given the method, and then its arguments."""
    method = getattr(kind, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    # Keras reads a constructor's parameters in a way that does not look through wrappers.
    vars(wrapped).update({"__signature__": inspect.signature(method), _WRAPPED: True})
    setattr(kind, name, wrapped)


def _for_subclasses(base: type, visit: Callable[[type], None]) -> None:
    """Those that there are, and those to come."""

    def init_subclass(kind: Any, /, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)  # type: ignore[arg-type]
        visit(kind)

    for kind in list(_subclasses(base)):
        visit(kind)
    base.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment,method-assign]


def _subclasses(base: type) -> Iterator[type]:
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        yield kind
        yield from _subclasses(kind)


def _attributes(layer: Any) -> set[tuple[str, int]]:
    return {(name, fingerprint(value)) for name, value in internals.attributes(layer).items()}


def _caller() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()
