"""The private names of PyTorch that Raddle uses. A new version of PyTorch may move or change any of them."""

# mypy: implicit-reexport
# ruff: noqa: F401
from typing import Any

import torch
from torch._C import DisableTorchFunction, _is_any_autocast_enabled, _log_api_usage_once, _set_conj, _set_neg
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo import config, convert_frame
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._dynamo.cache_size import exceeds_recompile_limit
from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.utils import to_fake_tensor
from torch._export.utils import _compiling_state_context
from torch._functorch._aot_autograd.descriptors import IntermediateBaseAOTOutput, PlainAOTOutput
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import CompileContext, TracingContext, active_fake_mode, detect_fake_mode
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.autograd import forward_ad
from torch.nn import _reduction
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

#: The attributes in which an `nn.Module` keeps its submodules and tensors.
MODULE_TABLES = ("_modules", "_parameters", "_buffers")
#: The function of `symbolic_shapes` that decides a condition without adding a guard.
STATIC_EVALUATION = "_static_eval_sym_bool"


def storage_id(tensor: torch.Tensor) -> int:
    """Returns the same number for a tensor and all its views."""
    return int(tensor.untyped_storage()._cdata)


def is_mutating(op: OpOverload) -> bool:
    return bool(op._schema.is_mutable)


def always_copies(op: OpOverload) -> bool:
    """`_unsafe_view` and similar ops share memory without declaring it."""
    return "unsafe" not in op.name() and all(result.alias_info is None for result in op._schema.returns)


def written_by(op: OpOverload, args: Any, kwargs: Any) -> list[Any]:
    if not op._schema.is_mutable:
        return []
    parameters = op._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    written = [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
    return [operand for operand in tree_leaves(written) if operand is not None]


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def may_have_tangents() -> bool:
    return forward_ad._current_level >= 0


def current_stream(ordinal: int) -> int:
    return torch._C._cuda_getCurrentRawStream(ordinal)


def convolution_precision() -> str:
    """PyTorch's default is TF32, so this setting can only forbid what the setting for GEMMs allows."""
    return torch._C._get_fp32_precision_getter("cuda", "conv")
