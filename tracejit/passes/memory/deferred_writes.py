"""For a back end that cannot undo: an argument that a check reads after a write is updated on a copy.

a[i] += 1; check(a[j])    becomes    before = a.copy(); after = before.copy()
                                     after[i] += 1; check(after[j])
                                     a[after != before] = after[after != before]
"""

from tracejit import ops
from tracejit.hlo import Computation, Module, post_order
from tracejit.ops.building import updates
from tracejit.ops.primitives.control import inlined
from tracejit.passes.inspection.access import origin
from tracejit.passes.rewriting.bodies import earlier_versions, updated_arguments
from tracejit.passes.rewriting.rewrite import with_entry


def run(module: Module) -> Module:
    if module.failure is None:
        return module
    entry = module.entry
    checked = set(post_order([entry.results[module.failure]]))
    deferred = {
        result: number
        for result, number in updated_arguments(entry).items()
        if result in module.aliases
        and any(origin(version)[0] in checked for version in earlier_versions(entry.results[result]))
    }
    if not deferred:
        return module
    inputs = list(entry.parameters)
    for number in deferred.values():
        # Unlike a `copy`, this is never fused into its readers, so all of them see the same values.
        inputs[number] = ops.bitcast(inputs[number], sizes=inputs[number].dims)
    results = inlined(entry, inputs)
    for result, number in deferred.items():
        results[result] = updates.of_changes(entry.parameters[number], inputs[number], results[result])
    return with_entry(module, Computation(entry.name, entry.parameters, ops.tuple_(*results)))
