tilewise_layer(runtime USES plan)
