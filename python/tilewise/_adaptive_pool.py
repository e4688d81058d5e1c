"""Adaptive average pooling in ONNX's own operators, for other runtimes."""

import onnx

# Multiplies the last axis by the matrix that averages each of its bins, and moves it to the front.
ONE_AXIS = """
    shape# = Shape(x#)
    size# = Gather(shape#, last)
    axis# = Constant <value_int = {axis}> ()
    count# = Gather(bins, axis#)
    numbers# = Range(zero, count#, one)
    starts# = Mul(numbers#, size#)
    ends# = Add(starts#, size#)
    positions# = Range(zero, size#, one)
    column# = Unsqueeze(positions#, second)
    lows# = Mul(column#, count#)
    highs# = Add(lows#, count#)
    has_begun# = Greater(highs#, starts#)
    goes_on# = Less(lows#, ends#)
    inside# = And(has_begun#, goes_on#)
    ones# = Cast <to = 1> (inside#)
    lengths# = ReduceSum(ones#, first)
    weights# = Div(ones#, lengths#)
    pooled# = MatMul(x#, weights#)
    x{next} = Transpose <perm = {order}> (pooled#)
"""


def adaptive_pool_function(rank: int, opset: int) -> onnx.FunctionProto:
    order = [0, 1, rank + 1, *range(2, rank + 1)]
    body = "".join(
        ONE_AXIS.format(axis=rank - 1 - i, next=i + 1, order=order).replace("#", str(i))
        for i in range(rank)
    )
    return onnx.parser.parse_function(f"""
        <domain: "tilewise", opset_import: ["" : {opset}]>
        AdaptiveAveragePool <bins> (x0) => (x{rank}) {{
            bins = Constant <value_ints: ints = @bins> ()
            zero = Constant <value_int = 0> ()
            one = Constant <value_int = 1> ()
            last = Constant <value_int = -1> ()
            first = Constant <value_ints = [0]> ()
            second = Constant <value_ints = [1]> ()
            {body}
        }}
    """)
