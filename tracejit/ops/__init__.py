"""HLO's operations. Each is one record, which computes on arrays, inside `jit` or outside.

Called on instructions, a record builds one. `cond`, `scan` and `while_loop` take only NumPy's values.

primitives/, libm_functions    the records that back ends know
composites/                    the records that are rewritten in those
building/, host/               how graphs are built and called, and what calls through Python run
evaluator, untrusted           HLO on NumPy, and what text from outside may say
costs, durations               estimates of the work in an instruction
"""

from tracejit.ops.building.control_functions import cond as cond
from tracejit.ops.building.control_functions import scan as scan
from tracejit.ops.building.control_functions import while_loop as while_loop
from tracejit.ops.composites.batch_norms import batch_norm_grad as batch_norm_grad
from tracejit.ops.composites.batch_norms import batch_norm_inference as batch_norm_inference
from tracejit.ops.composites.batch_norms import batch_norm_training as batch_norm_training
from tracejit.ops.composites.calls import call as call
from tracejit.ops.composites.calls import collapse as collapse
from tracejit.ops.composites.calls import map_ as map_
from tracejit.ops.composites.convolutions import conv as conv
from tracejit.ops.composites.convolutions import convolution as convolution
from tracejit.ops.composites.formulas import clamp as clamp
from tracejit.ops.composites.formulas import count_leading_zeros as count_leading_zeros
from tracejit.ops.composites.formulas import erf as erf
from tracejit.ops.composites.formulas import logistic as logistic
from tracejit.ops.composites.formulas import reduce_precision as reduce_precision
from tracejit.ops.composites.formulas import round_nearest_afz as round_nearest_afz
from tracejit.ops.composites.formulas import rsqrt as rsqrt
from tracejit.ops.composites.rng import rng_bernoulli as rng_bernoulli
from tracejit.ops.composites.rng import rng_normal as rng_normal
from tracejit.ops.composites.rng import rng_uniform as rng_uniform
from tracejit.ops.composites.sorting import sort as sort
from tracejit.ops.composites.sorting import topk as topk
from tracejit.ops.composites.triangular import cholesky as cholesky
from tracejit.ops.composites.triangular import triangular_solve as triangular_solve
from tracejit.ops.evaluator import evaluate as evaluate
from tracejit.ops.host.c_calls import c_call as c_call
from tracejit.ops.host.communication import all_reduce as all_reduce
from tracejit.ops.host.communication import infeed as infeed
from tracejit.ops.host.communication import outfeed as outfeed
from tracejit.ops.host.communication import recv as recv
from tracejit.ops.host.communication import replica_count as replica_count
from tracejit.ops.host.communication import replica_id as replica_id
from tracejit.ops.host.communication import send as send
from tracejit.ops.primitives.control import check as check
from tracejit.ops.primitives.control import conditional as conditional
from tracejit.ops.primitives.control import while_ as while_
from tracejit.ops.primitives.custom_calls import custom_call as custom_call
from tracejit.ops.primitives.elementwise import absolute as absolute
from tracejit.ops.primitives.elementwise import add as add
from tracejit.ops.primitives.elementwise import and_ as and_
from tracejit.ops.primitives.elementwise import atan2 as atan2
from tracejit.ops.primitives.elementwise import bitcast_convert as bitcast_convert
from tracejit.ops.primitives.elementwise import cbrt as cbrt
from tracejit.ops.primitives.elementwise import ceil as ceil
from tracejit.ops.primitives.elementwise import compare as compare
from tracejit.ops.primitives.elementwise import complex_ as complex_
from tracejit.ops.primitives.elementwise import convert as convert
from tracejit.ops.primitives.elementwise import cosine as cosine
from tracejit.ops.primitives.elementwise import divide as divide
from tracejit.ops.primitives.elementwise import exponential as exponential
from tracejit.ops.primitives.elementwise import exponential_minus_one as exponential_minus_one
from tracejit.ops.primitives.elementwise import floor as floor
from tracejit.ops.primitives.elementwise import imag as imag
from tracejit.ops.primitives.elementwise import is_finite as is_finite
from tracejit.ops.primitives.elementwise import log as log
from tracejit.ops.primitives.elementwise import log_plus_one as log_plus_one
from tracejit.ops.primitives.elementwise import maximum as maximum
from tracejit.ops.primitives.elementwise import minimum as minimum
from tracejit.ops.primitives.elementwise import multiply as multiply
from tracejit.ops.primitives.elementwise import negate as negate
from tracejit.ops.primitives.elementwise import not_ as not_
from tracejit.ops.primitives.elementwise import or_ as or_
from tracejit.ops.primitives.elementwise import popcnt as popcnt
from tracejit.ops.primitives.elementwise import power as power
from tracejit.ops.primitives.elementwise import real as real
from tracejit.ops.primitives.elementwise import remainder as remainder
from tracejit.ops.primitives.elementwise import round_nearest_even as round_nearest_even
from tracejit.ops.primitives.elementwise import select as select
from tracejit.ops.primitives.elementwise import shift_left as shift_left
from tracejit.ops.primitives.elementwise import shift_right_arithmetic as shift_right_arithmetic
from tracejit.ops.primitives.elementwise import shift_right_logical as shift_right_logical
from tracejit.ops.primitives.elementwise import sign as sign
from tracejit.ops.primitives.elementwise import sine as sine
from tracejit.ops.primitives.elementwise import sqrt as sqrt
from tracejit.ops.primitives.elementwise import subtract as subtract
from tracejit.ops.primitives.elementwise import tan as tan
from tracejit.ops.primitives.elementwise import tanh as tanh
from tracejit.ops.primitives.elementwise import xor as xor
from tracejit.ops.primitives.gather_scatter import gather as gather
from tracejit.ops.primitives.gather_scatter import scatter as scatter
from tracejit.ops.primitives.leaves import constant as constant
from tracejit.ops.primitives.leaves import iota as iota
from tracejit.ops.primitives.leaves import literal as literal
from tracejit.ops.primitives.leaves import parameter as parameter
from tracejit.ops.primitives.movement import bitcast as bitcast
from tracejit.ops.primitives.movement import broadcast as broadcast
from tracejit.ops.primitives.movement import concatenate as concatenate
from tracejit.ops.primitives.movement import copy as copy
from tracejit.ops.primitives.movement import dynamic_slice as dynamic_slice
from tracejit.ops.primitives.movement import dynamic_update_slice as dynamic_update_slice
from tracejit.ops.primitives.movement import pad as pad
from tracejit.ops.primitives.movement import reshape as reshape
from tracejit.ops.primitives.movement import reverse as reverse
from tracejit.ops.primitives.movement import set_dimension_size as set_dimension_size
from tracejit.ops.primitives.movement import slice_ as slice_
from tracejit.ops.primitives.movement import transpose as transpose
from tracejit.ops.primitives.reduction import dot as dot
from tracejit.ops.primitives.reduction import reduce as reduce
from tracejit.ops.primitives.safepoint import safepoint as safepoint
from tracejit.ops.primitives.structure import computation as computation
from tracejit.ops.primitives.structure import fusion as fusion
from tracejit.ops.primitives.structure import get_tuple_element as get_tuple_element
from tracejit.ops.primitives.structure import tuple_ as tuple_
from tracejit.ops.primitives.windows import reduce_window as reduce_window
from tracejit.ops.primitives.windows import running_totals as running_totals
from tracejit.ops.primitives.windows import select_and_scatter as select_and_scatter
from tracejit.ops.primitives.windows import window as window

__all__ = sorted(name for name, value in globals().items() if callable(value))
