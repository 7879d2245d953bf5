#pragma once

#include "anygrid/core/bfloat16.hpp"

struct __nv_bfloat162_raw {
  unsigned short x, y;
};

inline __nv_bfloat162_raw __floats2bfloat162_rn(float low, float high) {
  return {anygrid::to_bfloat16(low), anygrid::to_bfloat16(high)};
}
