"""Looks at what a tensor of a graph depends on."""


def ops_behind(tensor):
    ops, pending = set(), [tensor.op]
    while pending:
        op = pending.pop()
        pending += [] if op in ops else [*(x.op for x in op.inputs), *op.control_inputs]
        ops.add(op)
    return ops
