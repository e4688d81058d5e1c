"""Random ONNX graphs whose operators take any axis, so that some mix the rows of a batch."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

N = 101
"""Stands for the batch size in a shape. It is a prime that no other side has."""
SAMPLE = (2, 3, 2)


class RowGraph:
    """`x` is the latest tensor, and `shape` is its shape."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], []
        self.x, self.shape = "x", [N, *SAMPLE]
        self.count = self.node("Shape", "x", end=1)
        for step in self.rng.choice(STEPS, self.rng.integers(2, 6)):
            step(self, int(self.rng.integers(len(self.shape))))
        self.finish()

    def node(self, kind, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def constant(self, values):
        self.constants.append(numpy_helper.from_array(np.array(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def apply(self, kind, *inputs, **attributes):
        self.x = self.node(kind, self.x, *inputs, **attributes)

    def weights(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def sizes(self, shape):
        sides = [self.node("Mul", self.count, [s // N]) if s % N == 0 else [s] for s in shape]
        return self.node("Concat", *sides, axis=0)

    def either_sign(self, axis):
        return axis - len(self.shape) * int(self.rng.integers(2))

    def finish(self):
        if self.rng.random() < 0.8:
            self.permute(sorted(range(len(self.shape)), key=lambda a: self.shape[a] % N != 0))
        self.apply("Reshape", self.sizes([N, -1]))

    def model(self):
        """Its nodes are in any order."""
        nodes = [*self.nodes, helper.make_node("Identity", [self.x], ["y"])]
        graph = helper.make_graph(
            [nodes[i] for i in self.rng.permutation(len(nodes))],
            "rows",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", *SAMPLE])],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", "w"])],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)

    def permute(self, order):
        self.apply("Transpose", perm=order)
        self.shape = [self.shape[axis] for axis in order]

    def transpose(self, _):
        self.permute(self.rng.permutation(len(self.shape)).tolist())

    def reshape(self, axis):
        factors = [
            p for p in (2, 3, 5, N) for k in range(1, 12) if math.prod(self.shape) % p**k == 0
        ]
        factors.append(math.prod(self.shape) // math.prod(factors))
        order = [factors[i] for i in self.rng.permutation(len(factors))]
        if self.rng.random() < 0.6:
            order.sort(key=lambda factor: factor != N)
        self.shape = [
            int(math.prod(part)) for part in np.array_split(order, self.rng.integers(2, 5))
        ]
        self.apply(
            "Reshape", self.sizes([-1 if i == axis else s for i, s in enumerate(self.shape)])
        )

    def flatten(self, axis):
        self.apply("Flatten", axis=axis)
        self.shape = [math.prod(self.shape[:axis]), math.prod(self.shape[axis:])]

    def softmax(self, axis):
        self.apply("Softmax", axis=self.either_sign(axis))

    def accumulate(self, axis):
        self.apply("CumSum", self.either_sign(axis), reverse=int(self.rng.integers(2)))

    def centre(self, axis):
        kind = str(self.rng.choice(["ReduceMean", "ReduceMax", "ReduceL1"]))
        self.apply("Add", self.node(kind, self.x, [self.either_sign(axis)]))

    def shift(self, axis):
        """Each position takes the next one's values, and the last keeps its own."""
        axis = self.either_sign(axis)
        parts = [self.node("Slice", self.x, [start], [2**62], [axis]) for start in (1, -1)]
        self.x = self.node("Concat", *parts, axis=axis)

    def delay(self, axis):
        rank = len(self.shape)
        self.apply("Pad", [int(i == rank + axis) for i in range(2 * rank)], mode="edge")
        self.apply("Slice", [1], [2**62], [axis])

    def flip(self, axis):
        self.apply("Slice", [-1], [-(2**62)], [axis], [-1])

    def pick(self, axis):
        self.apply("Add", self.node("Gather", self.x, [-1], axis=self.either_sign(axis)))

    def repeat(self, axis):
        factors = [2 if i == axis else 1 for i in range(len(self.shape))]
        if self.rng.integers(2):
            self.apply("Tile", factors)
        else:
            self.apply("Resize", "", np.float32(factors))
        self.shape[axis] *= 2

    def project(self, _):
        if self.shape[-1] % N:
            self.apply("MatMul", self.weights(self.shape[-1], 3))
            self.shape[-1] = 3

    def attend(self, _):
        order = list(range(len(self.shape)))
        order[-2:] = order[:-3:-1]
        scores = self.node("MatMul", self.x, self.node("Transpose", self.x, perm=order))
        self.x = self.node("MatMul", self.node("Tanh", scores), self.x)

    def convolve(self, _):
        if len(self.shape) > 2 and self.shape[1] % N:
            rank = len(self.shape) - 2
            self.apply("Conv", self.weights(2, self.shape[1], *[3] * rank), pads=[1] * 2 * rank)
            self.shape[1] = 2

    def normalize(self, axis):
        scale = self.node("ConstantOfShape", self.sizes(self.shape[axis:]))
        self.apply("LayerNormalization", self.node("Exp", scale), axis=axis, epsilon=1.0)

    def scale_by_side(self, axis):
        side = self.node("Gather", self.node("Shape", self.x), self.either_sign(axis))
        self.apply("Div", self.node("Cast", side, to=TensorProto.FLOAT))

    def add_positions(self, axis):
        places = self.node("Range", 0, self.node("Gather", self.node("Shape", self.x), axis), 1)
        places = self.node("Reshape", places, [-1] + [1] * (len(self.shape) - axis - 1))
        self.apply("Add", self.node("Cast", places, to=TensorProto.FLOAT))

    def add_bias(self, axis):
        self.apply("Add", self.weights(*[1 if s % N == 0 else s for s in self.shape[axis:]]))
        self.apply("Tanh")


STEPS = [
    getattr(RowGraph, name)
    for name in (
        *("transpose", "transpose", "reshape", "reshape", "flatten", "softmax", "accumulate"),
        *("centre", "shift", "delay", "flip", "pick", "repeat", "project", "attend", "convolve"),
        *("normalize", "scale_by_side", "add_positions", "add_bias"),
    )
]
