tilewise_layer(base)
