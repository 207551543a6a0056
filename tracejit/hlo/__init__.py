"""The program representation: shapes, instructions, computations and modules, as in XLA.

module, attributes, verifier: the graph, what its operations take, and the check that it is well formed
shape, window, parameter_spec: the types of values, sliding windows, and what an argument must be like
index: integer expressions that say which element is meant
scope: what was built inside a loop or a branch
text: the printer and the parser
"""

from tracejit.hlo.attributes import callees as callees
from tracejit.hlo.attributes import computations as computations
from tracejit.hlo.module import LOCATION as LOCATION
from tracejit.hlo.module import OPS as OPS
from tracejit.hlo.module import Computation as Computation
from tracejit.hlo.module import Instruction as Instruction
from tracejit.hlo.module import Kind as Kind
from tracejit.hlo.module import Location as Location
from tracejit.hlo.module import Module as Module
from tracejit.hlo.module import Op as Op
from tracejit.hlo.module import Spelling as Spelling
from tracejit.hlo.module import from_source as from_source
from tracejit.hlo.module import post_order as post_order
from tracejit.hlo.scope import Scope as Scope
from tracejit.hlo.shape import ELEMENT_TYPES as ELEMENT_TYPES
from tracejit.hlo.shape import Dims as Dims
from tracejit.hlo.shape import Shape as Shape
from tracejit.hlo.shape import ShapeError as ShapeError
