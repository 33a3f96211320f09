// The kernel library: the device code that generated kernels call. It is compiled at run time.
//
// The library is the .cu files of this folder and the headers that they share with the host, joined
// in the order that BUILD gives. It is C++ templates in which every size is a template argument, so
// each generated kernel is specialised to its shapes. Two template parameters recur:
//
//     I   an unsigned type that holds every index of the computation: 32 bits where that is enough
//     V   the vector width: how many consecutive elements a thread loads or stores at once
//
// The library expects a vendor's prelude before it, such as cuda/prelude.cu, and WARP_SIZE, which
// the code generator defines from the target.
#ifndef OARLOCK_EXECUTOR_GPU_KERNELS_LIBRARY_H_
#define OARLOCK_EXECUTOR_GPU_KERNELS_LIBRARY_H_

extern const char oar_gpu_kernel_library[];

#endif  // OARLOCK_EXECUTOR_GPU_KERNELS_LIBRARY_H_
