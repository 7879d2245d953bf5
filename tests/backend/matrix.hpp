#pragma once

#include <boost/test/unit_test.hpp>

#include <array>
#include <functional>
#include <vector>

#include "anygrid/backend/devices.hpp"

namespace anygrid::test {

/// A matrix of doubles, for the plain references.
struct Plain {
  Plain(Index row_count, Index col_count) : rows(row_count), cols(col_count), values(rows * cols) {}
  Plain(const Tensor& floats);
  double& operator()(Index row, Index col) { return values[row * cols + col]; }
  double operator()(Index row, Index col) const { return values[row * cols + col]; }

  Index rows;
  Index cols;
  std::vector<double> values;
};

double dot(const Plain& a, const Plain& b);

/// The largest difference, as a share of the reference's largest value or of `floor`.
double error_of(const Plain& result, const Plain& reference, double floor = 1e-30);

/// Compares `gradient` with the finite differences of `loss` around x, in a few random directions.
void check_gradient(const Plain& gradient, const Plain& x,
                    const std::function<double(const Plain&)>& loss);

/// A CPU back end and its operands. Their values depend only on the order in which they are asked
/// for; `gap` shifts their addresses and widens their strides.
class Rig {
 public:
  explicit Rig(int threads = 1, Index gap = 3);

  /// Checks that nothing was written between or beyond the rows.
  ~Rig();

  Backend* operator->() const { return backend_.get(); }

  /// Uniform in [-scale, scale].
  Tensor random(Index rows, Index cols, float scale = 1);

  /// Full of NaN, for outputs that must not be read.
  Tensor blank(Index rows, Index cols);

  Tensor integers(const std::vector<std::int32_t>& values);
  Tensor zeros(DType dtype, Index count);

  /// Every bit of everything from random() and blank().
  std::vector<std::uint32_t> bits() const;

 private:
  struct Stored {
    std::vector<float> memory;
    Tensor tensor;
  };

  std::unique_ptr<Backend> backend_;
  Index gap_;
  std::uint64_t draws_ = 0;
  std::vector<Stored> matrices_;
  std::vector<std::vector<std::uint64_t>> others_;
};

/// Checks that threads, addresses and strides change no bit of what `work` leaves in a rig.
void check_same_bits(const std::function<void(Rig&)>& work);

}  // namespace anygrid::test
