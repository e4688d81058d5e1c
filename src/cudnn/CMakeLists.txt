tilewise_layer(cudnn USES plan LINKS tilewise_cuda_headers)
add_library(tilewise::cudnn ALIAS tilewise_cudnn)
