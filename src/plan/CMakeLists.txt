tilewise_layer(plan USES graph)
