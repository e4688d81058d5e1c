"""Adaptive pooling in ONNX's own operators, for other runtimes."""

import onnx

# Pools the last axis, and moves it to the front. `inside` says which positions each bin holds.
ONE_AXIS = """
    shape# = Shape(x#)
    size# = Gather(shape#, last)
    axis# = Constant <value_int = {axis}> ()
    stated# = Gather(bins, axis#)
    is_kept# = Equal(stated#, zero)
    count# = Where(is_kept#, size#, stated#)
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
    {pooling}
    x{next} = Transpose <perm = {order}> (pooled#)
"""
POOLINGS = {
    "AdaptiveAveragePool": """
        ones# = Cast <to = 1> (inside#)
        lengths# = ReduceSum(ones#, first)
        weights# = Div(ones#, lengths#)
        pooled# = MatMul(x#, weights#)
    """,
    "AdaptiveMaxPool": """
        end# = Constant <value_ints = [-1]> ()
        lowest# = Constant <value_float = -3.4e38> ()
        spread# = Unsqueeze(x#, end#)
        masked# = Where(inside#, spread#, lowest#)
        inner# = Constant <value_ints = [-2]> ()
        pooled# = ReduceMax <keepdims = 0> (masked#, inner#)
    """,
}


def adaptive_pool_function(name: str, rank: int, opset: int) -> onnx.FunctionProto:
    order = [0, 1, rank + 1, *range(2, rank + 1)]
    pool = ONE_AXIS.replace("{pooling}", POOLINGS[name])
    body = "".join(
        pool.format(axis=rank - 1 - i, next=i + 1, order=order).replace("#", str(i))
        for i in range(rank)
    )
    return onnx.parser.parse_function(f"""
        <domain: "tilewise", opset_import: ["" : {opset}]>
        {name} <bins> (x0) => (x{rank}) {{
            bins = Constant <value_ints: ints = @bins> ()
            zero = Constant <value_int = 0> ()
            one = Constant <value_int = 1> ()
            last = Constant <value_int = -1> ()
            first = Constant <value_ints = [0]> ()
            second = Constant <value_ints = [1]> ()
            {body}
        }}
    """)
