tilewise_layer(pipeline USES array distributed)
