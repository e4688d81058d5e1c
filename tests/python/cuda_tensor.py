"""A tensor on the GPU that speaks DLPack, made with the driver alone.

Its upload is queued on a stream of its own, and nothing here waits for that.
"""

import ctypes as c

import numpy as np

DLPACK_CUDA = 2
driver = c.CDLL("libcuda.so.1")
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Managed(c.Structure):
    _fields_ = (
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("offset_context_and_deleter", c.c_uint64 * 3),
    )


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


class CudaTensor:
    def __init__(self, array):
        context, self.stream, self.address = c.c_void_p(), c.c_void_p(), c.c_uint64()
        self.host, self.size = np.array(array, order="C"), c.c_size_t(array.nbytes)
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", c.byref(context), 0)
        call("cuCtxPushCurrent_v2", context)
        call("cuStreamCreateWithPriority", c.byref(self.stream), 1, 0)
        call("cuMemAlloc_v2", c.byref(self.address), self.size)
        call("cuMemcpyHtoDAsync_v2", self.address, self.host.ctypes, self.size, self.stream)
        code, shape = "iuf".index(array.dtype.kind), self.host.ctypes.shape_as(c.c_int64)
        self.managed = Managed(
            self.address, (DLPACK_CUDA, 0), array.ndim, code, 8 * array.itemsize, 1, shape
        )

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, **_options):
        return new_capsule(c.addressof(self.managed), b"dltensor", None)

    def numpy(self):
        out = np.empty_like(self.host)
        call("cuMemcpyDtoHAsync_v2", out.ctypes, self.address, self.size, self.stream)
        call("cuStreamSynchronize", self.stream)
        return out
