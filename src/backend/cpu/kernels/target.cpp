#include "../kernels.hpp"
#include "simd.hpp"

namespace anygrid::cpu {

// The sets that a compiler uses for code like ours. Constant data: reading it is safe anywhere.
constinit const Target kTarget{.features =
                                   ""
#ifdef __SSE4_2__
                                   " sse4_2"
#endif
#ifdef __AVX__
                                   " avx"
#endif
#ifdef __FMA__
                                   " fma"
#endif
#ifdef __AVX2__
                                   " avx2"
#endif
#ifdef __BMI2__
                                   " bmi2"
#endif
#ifdef __AVX512F__
                                   " avx512f"
#endif
#ifdef __AVX512VL__
                                   " avx512vl"
#endif
#ifdef __AVX512DQ__
                                   " avx512dq"
#endif
#ifdef __AVX512BW__
                                   " avx512bw"
#endif
#ifdef __AVX512VBMI__
                                   " avx512vbmi"
#endif
#ifdef __AVX512FP16__
                                   " avx512_fp16"
#endif
#ifdef __ARM_FEATURE_SVE
                                   " sve"
#endif
#ifdef __ARM_FEATURE_SVE2
                                   " sve2"
#endif
                               ,
#ifdef ANYGRID_BLAS
                               .products = ANYGRID_BLAS,
#else
                               .products = "built-in",
#endif
                               .lanes = kLanes};

}  // namespace anygrid::cpu
