tilewise_layer(array USES cost memory)
