tilewise_layer(transform USES backend)
