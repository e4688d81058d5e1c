tilewise_layer(train USES transform)
