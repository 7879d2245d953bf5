#include "../kernels.hpp"
#include "simd.hpp"

namespace anygrid::cpu {
namespace {

/// The sets that a compiler uses for code like ours.
constexpr const char* kFeatures =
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
    "";

#ifdef ANYGRID_BLAS
constexpr const char* kProducts = ANYGRID_BLAS;
#else
constexpr const char* kProducts = "built-in";
#endif

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__)
constexpr bool kHasFastMath = true;
#else
constexpr bool kHasFastMath = false;
#endif

}  // namespace

// cpu.mk renames it for each level.
extern "C" constinit const Kernels anygrid_kernels{
    .features = kFeatures,
    .products = kProducts,
    .lanes = kLanes,
    .has_fma = kHasFma,
    .has_fast_math = kHasFastMath,
    .zero = zero,
    .copy = copy,
    .add = add,
    .fold = fold,
    .add_bias = add_bias,
    .matmul = matmul,
    .embed = embed,
    .embed_backward = embed_backward,
    .rms_norm = rms_norm,
    .add_rms_norm = add_rms_norm,
    .rms_norm_backward = rms_norm_backward,
    .rope = rope,
    .attention = attention,
    .attention_backward = attention_backward,
    .swiglu = swiglu,
    .swiglu_backward = swiglu_backward,
    .route = route,
    .route_backward = route_backward,
    .gather_rows = gather_rows,
    .dot_rows = dot_rows,
    .head_statistics = head_statistics,
    .cross_entropy = cross_entropy,
    .head_backward = head_backward,
    .add_squares = add_squares,
    .bin_squares = bin_squares,
    .adamw = adamw,
    .add_checksum = add_checksum,
    .probe_arithmetic = probe_arithmetic,
    .probe_memory = probe_memory,
};

}  // namespace anygrid::cpu
