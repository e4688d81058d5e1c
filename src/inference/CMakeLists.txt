tilewise_layer(inference USES runtime transform)
