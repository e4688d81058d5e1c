tilewise_layer(plan USES backend)
