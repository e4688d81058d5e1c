tilewise_layer(ops USES array)
