tilewise_layer(distributed USES threads)
