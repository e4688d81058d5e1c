tilewise_layer(commands USES api train)
