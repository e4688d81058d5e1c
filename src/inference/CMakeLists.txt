tilewise_layer(inference USES model runtime transform)
