#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "anygrid/core/memory.hpp"
#include "anygrid/core/tensor.hpp"
#include "anygrid/layout/detail/zigzag.hpp"

namespace anygrid {

enum class Device { cpu, cuda };

/// Whether an operation replaces its output or adds to it. A replaced output is never read, so it
/// may hold anything beforehand.
enum class Write { replace, add };

/// A factor of a matrix product.
struct Operand {
  Operand(const Tensor& values) : tensor(values) {}
  Tensor tensor;
  bool is_transposed = false;
  Index rows() const { return is_transposed ? tensor.cols : tensor.rows; }
  Index cols() const { return is_transposed ? tensor.rows : tensor.cols; }
};

inline Operand transposed(const Tensor& tensor) {
  Operand operand(tensor);
  operand.is_transposed = true;
  return operand;
}

struct Norm {
  Tensor weight;  ///< [1, width]; each run of `width` columns is normalised on its own.
  float epsilon = 0;
};

/// Causal grouped-query attention over T / length sequences, with scores scaled by 1/sqrt(d).
struct Attention {
  Tensor qkv;       ///< [T, (heads + 2 kv_heads) d]: all query heads, then keys, then values.
  Tensor out;       ///< [T, heads d]
  Tensor log_sums;  ///< T * heads float32 that forward leaves for backward, in any order.
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  Index length = 0;
  Index window = 0;  ///< Keys that a query sees, its own included; 0 for all.
  /// [1, T] int32: where each token's document starts within its sequence. Empty for no masking.
  Tensor document_starts;
  /// Keys and values that lie apart from the queries, as in a KV cache or under context
  /// parallelism: [sequences K, 2 kv_heads d], from `first_key` up to the last query at least. If
  /// it is not empty, `qkv` needs only its query heads, and document starts are positions.
  Tensor keys_values;
  Index query_offset = 0;  ///< With `keys_values`, the position of each sequence's first query.
  /// If false, the backward pass may add its terms in an order that changes from call to call.
  bool deterministic = true;
  /// The same values as `document_starts`, in host memory. A GPU is slower without them.
  std::span<const std::int32_t> host_document_starts = {};
  /// The position of each sequence's first row of `keys_values`. No query may need an earlier key.
  Index first_key = 0;
  /// Like `keys_values`. The backward pass replaces its rows up to the last query, and then writes
  /// only the queries' columns of `dqkv`.
  Tensor keys_values_gradient = {};
};

/// One slice of the vocabulary, for one chunk of C tokens.
struct HeadSlice {
  Tensor x;       ///< [C, hidden]
  Tensor weight;  ///< [vocabulary.size(), hidden]
  Tensor labels;  ///< [1, C] int32; negative where masked.
  Range vocabulary;
  Tensor scratch;  ///< head_scratch_bytes() that head_statistics leaves for head_backward.
};

/// A router's choice of k among E experts for each of T tokens. A shared expert adds a last column
/// to `scores` and `weights`.
struct Routing {
  Tensor scores;   ///< [T, E] float32
  Tensor choices;  ///< [T, k] int32, each row ascending.
  Tensor weights;  ///< [T, k] float32
  bool normalises = false;

  Index experts() const { return scores.cols - (weights.cols - choices.cols); }
};

/// The balance loss of a token: the sum of its scores, each times its sequence's load there.
struct BalanceLoss {
  Tensor loads;      ///< [sequences, E] float32
  Tensor sequences;  ///< [1, T] int32: each token's row of `loads`; negative for padding.
  float scale = 0;   ///< Of its gradient.
  /// [1, 1] float64. Each token adds a multiple of 2^-28, so the order of the sum leaves no trace.
  Tensor total;
};

struct AdamStep {
  float rate = 0;
  float beta1 = 0;
  float beta2 = 0;
  float one_minus_beta1 = 0;  ///< Rounded from double, where the subtraction is exact enough.
  float one_minus_beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  float correction1 = 1;     ///< 1 - beta1^t
  float correction2 = 1;     ///< 1 - beta2^t
  float gradient_scale = 1;  ///< Applied first: the mean over labels, and clipping.
};

/// Float32 vectors of one length, at any offset.
struct AdamTensors {
  Tensor weights;
  Tensor exp_avg;
  Tensor exp_avg_sq;
  Tensor gradient;
  Tensor rounded;  ///< If not empty, receives the new weights in bf16.
};

/// The largest operands of a job, for sizing work space. The sizes are those of its widest slice.
struct StepShape {
  DType dtype = DType::f32;
  Index tokens = 0;  ///< In a full micro-batch.
  Index length = 0;
  Index hidden = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_dim = 0;
  Index intermediate = 0;
  Index vocabulary = 0;
  // What its attention looks like.
  bool document_masking = false;
  bool deterministic = true;
  Index window = 0;  ///< Of the layers that have one.
  bool every_layer_has_window = false;
  Index keys = 0;      ///< Of a sequence, up to its last query, if they lie apart from the queries.
  Zigzag zigzag = {};  ///< If it cuts the sequences, `tokens` are those of one pair.
  /// Of the first and the last slice, for routed experts and then a shared one; 0 for none.
  std::array<Index, 4> expert_widths = {};
};

/// bin_squares has two integers for each float32 exponent.
inline constexpr Index kSquareBins = 2 * 256;

/// An opaque handle of the queue in which a back end's operations run; null on the CPU.
struct Stream {
  void* handle = nullptr;
};

/// Every operation of a training step, declared once for all devices.
///
/// Operations run in the order of the calls, perhaps after the call has returned. They allocate
/// nothing, and accept tensors without rows and with any stride and offset. Activations, their
/// gradients and weights have the compute type, float32 or (on a GPU) bf16; arithmetic and weight
/// gradients are float32. T is the number of tokens.
///
/// Exact mode rests on one rule: a result's bits depend on the operands' values and shapes, never
/// on addresses, strides, the thread count or the StepShape.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;

  /// For the start-up summary, such as "AMD EPYC, 8 threads". This and the fingerprint may say
  /// more after prepare().
  virtual std::string description() const = 0;

  /// Names all that decides the bits besides kArithmeticVersion, such as a GPU and its libraries.
  virtual std::string fingerprint() const = 0;

  /// Dense operations per second at best, if known.
  virtual std::optional<double> peak_flops(DType dtype) const = 0;

  virtual Stream stream() const = 0;

  /// Allocates workspace_bytes(), and must precede the operations.
  virtual void prepare(const StepShape& shape) = 0;

  // Memory ------------------------------------------------------------------------------------

  /// Zeroed device memory; null if there is not enough.
  virtual Allocation allocate(Index bytes) = 0;

  /// Copies between contiguous tensors of one type. Both return when `host` is free to use.
  virtual void upload(Tensor device, Tensor host) = 0;
  virtual void download(Tensor host, Tensor device) = 0;

  /// Waits for all operations so far.
  virtual void synchronize() = 0;

  virtual void zero(Tensor out) = 0;

  /// Same shapes; converts between float32 and bf16.
  virtual void copy(Tensor out, Tensor in) = 0;

  // Sums and products -------------------------------------------------------------------------

  /// out = a + b, all of one type; `out` may be either.
  virtual void add(Tensor out, Tensor a, Tensor b) = 0;

  /// The left fold ((s + t0) + t1) + ... of the rows of `terms` [n, m], where s is +0 or the old
  /// `out` [1, m]. Each may be float32 or of the compute type; the sum is rounded once, at the end.
  virtual void fold(Tensor out, Tensor terms, Write write) = 0;

  /// Adds `bias` [1, n] to every row of x [T, n].
  virtual void add_bias(Tensor x, Tensor bias) = 0;

  /// out = a b. `out` is float32 or of the compute type. At most one factor is transposed.
  virtual void matmul(Tensor out, Operand a, Operand b, Write write) = 0;

  // The model ---------------------------------------------------------------------------------

  /// Row t of `out` [T, hidden] (float32 or the compute type) is the row of `table` for token t,
  /// or zeros if that is outside `vocabulary`. tokens: [1, T] int32.
  virtual void embed(Tensor out, Tensor table, Tensor tokens, Range vocabulary) = 0;

  /// Adds row t of `dy` to token t's row of `dtable`, in token order, but not for `skipped_token`.
  virtual void embed_backward(Tensor dtable, Tensor dy, Tensor tokens, Range vocabulary,
                              Index skipped_token) = 0;

  /// out = x / sqrt(mean(x^2) + epsilon) * weight
  virtual void rms_norm(Tensor out, Tensor x, const Norm& norm) = 0;

  /// add(sum, a, b) and rms_norm(out, sum), in one pass and with the same bits.
  virtual void add_rms_norm(Tensor out, Tensor sum, Tensor a, Tensor b, const Norm& norm) = 0;

  /// `dx` may be `dy` if it is replaced. dweight: [1, width].
  virtual void rms_norm_backward(Tensor dx, Write write_dx, Tensor dweight, Write write_dweight,
                                 Tensor dy, Tensor x, const Norm& norm) = 0;

  /// Rotates the pair (i, i + d/2) of every head of x [T, heads d] in place, or back again.
  /// positions: [1, T] int32, rows of `angles` [*, d] float32, which holds d/2 cosines and d/2
  /// sines.
  virtual void rope(Tensor x, Tensor positions, Tensor angles, bool inverse) = 0;

  /// Writes `out` and `log_sums`. Memory is linear in the sequence length.
  virtual void attention(const Attention& attention) = 0;
  virtual void attention_backward(Tensor dqkv, Tensor dout, const Attention& attention) = 0;

  /// out [T, n] = silu(gate) * up, where gate_up [T, 2n] holds the gate in its first n columns.
  virtual void swiglu(Tensor out, Tensor gate_up) = 0;

  /// Overwrites `gate_up` with its gradient.
  virtual void swiglu_backward(Tensor gate_up, Tensor dout) = 0;

  // The head and the loss ---------------------------------------------------------------------

  /// statistics [C, 3] float32, contiguous: of each token's logits x weight^T, the maximum, the sum
  /// of exp(logit - maximum), and the label's logit (0 if the label is not in this slice).
  virtual void head_statistics(Tensor statistics, const HeadSlice& slice) = 0;

  /// Combines all slices' statistics [slices, 3 C] in order. Writes log_sums [1, C] float32, the
  /// logarithm of each softmax's denominator, and adds the unmasked tokens' losses,
  /// log_sum - label's logit + z_loss * log_sum^2, to `loss` [1, 1] float64.
  virtual void cross_entropy(Tensor loss, Tensor log_sums, Tensor statistics, Tensor labels,
                             float z_loss) = 0;

  /// The gradients of that sum. Replaces dx [C, hidden], float32 or of the compute type.
  virtual void head_backward(Tensor dx, Tensor dweight, Write write_dweight, const HeadSlice& slice,
                             Tensor log_sums, float z_loss) = 0;

  // The optimizer -----------------------------------------------------------------------------

  /// Adds the sum of squares of the float32 vector x to `total` [1, 1] float64.
  virtual void add_squares(Tensor total, Tensor x) = 0;

  /// The same without rounding, so in any order. An element with the exponent field e and the
  /// integer significand m (leading one included, unless e = 0) adds m^2 mod 2^24 to bins[2e] and
  /// m^2 / 2^24 to bins[2e + 1]. bins: [1, kSquareBins] uint64.
  virtual void bin_squares(Tensor bins, Tensor x) = 0;

  /// PyTorch's AdamW in one pass. An element's result does not depend on where the vector is cut.
  virtual void adamw(const AdamTensors& tensors, const AdamStep& step) = 0;

  /// Adds checksum_term(first + row * row_length + column, bits) over the float32 `values` to
  /// result[0], and the number of values that are not finite to result[1]. result: [1, 2] uint64.
  virtual void add_checksum(Tensor result, Tensor values, Index first, Index row_length) = 0;

  // Further facts -----------------------------------------------------------------------------

  /// Where prepare() had to settle for something slower, and what that costs. On the CPU, why
  /// exact mode would have other bits than elsewhere.
  virtual std::vector<std::string> warnings() const { return {}; }

  /// Bytes of its own memory that the device reads and writes in a second at best, if known.
  virtual std::optional<double> peak_bandwidth() const { return std::nullopt; }

  /// Whether each row of a matmul has the same bits, however many rows the call has.
  virtual bool product_rows_are_independent() const { return false; }

  // Experts; a back end without these throws --------------------------------------------------

  /// Turns the logits in `scores` into their softmax, and chooses the k largest, the lowest index
  /// among equals. Their weights are their scores, perhaps divided by their sum. A shared expert's
  /// weight is the sigmoid of its logit. The choices are valid whatever the logits are.
  virtual void route(const Routing& /*routing*/) { lack_experts(); }

  /// Overwrites `scores` with the logits' gradient, which is zero for padding. `dots` [T, k]
  /// float32 has each weight times its own gradient.
  virtual void route_backward(const Routing& /*routing*/, Tensor /*dots*/,
                              const BalanceLoss& /*balance*/) {
    lack_experts();
  }

  /// Row i of `out` is the sum, in order, of weights[i, j] times row picks[i, j] of `in`. A
  /// negative pick adds nothing. picks: [n, k] int32; weights: [n, k] float32, or empty for ones.
  /// `out` and `in` are both float32 or both of the compute type.
  virtual void gather_rows(Tensor /*out*/, Tensor /*in*/, Tensor /*picks*/, Tensor /*weights*/) {
    lack_experts();
  }

  /// out [n, 1] float32 has the dot product of each row of `a` with that of `b`.
  virtual void dot_rows(Tensor /*out*/, Tensor /*a*/, Tensor /*b*/) { lack_experts(); }

 private:
  [[noreturn]] static void lack_experts() {
    throw std::logic_error("this back end cannot run experts");
  }
};

}  // namespace anygrid
