tilewise_layer(graph USES array)
