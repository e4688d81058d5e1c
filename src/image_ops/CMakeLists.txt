tilewise_layer(image_ops USES array)
