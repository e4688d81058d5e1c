tilewise_layer(memory USES platform)
