tilewise_layer(stream USES plan transform)
